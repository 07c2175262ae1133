"""The official client against a real model."""

import json
import math
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from serving import Server, user

QUESTION = user("What is the capital of France?")


@pytest.fixture(scope="module")
def client(treadle, real_model):
    with Server(treadle, "--model", real_model, "--alias", "smol") as server, server.client() as client:
        yield client


def chat(client, messages=QUESTION, **fields):
    defaults = {"model": "smol", "temperature": 0, "max_completion_tokens": 24}
    return client.chat.completions.create(messages=messages, **defaults | fields)


def test_lists_and_retrieves_the_model(client):
    assert [model.id for model in client.models.list()] == ["smol"]
    assert client.models.retrieve("smol").object == "model"


def test_answers_and_ends_by_itself(client):
    reply = chat(client, max_completion_tokens=None)
    type(reply).model_validate(reply.to_dict())
    choice = reply.choices[0]
    assert "Paris" in choice.message.content and "<|im_end|>" not in choice.message.content
    assert (choice.message.role, choice.finish_reason, reply.model) == ("assistant", "stop", "smol")
    assert reply.usage.total_tokens == reply.usage.prompt_tokens + reply.usage.completion_tokens


def test_the_stream_accumulator_gives_the_whole_answer(client):
    fields = {"model": "smol", "messages": QUESTION, "temperature": 0, "logprobs": True, "top_logprobs": 2}
    whole = client.chat.completions.create(**fields)
    with client.chat.completions.stream(**fields, stream_options={"include_usage": True}) as stream:
        joined = stream.get_final_completion()
    assert joined.choices[0].message.role == "assistant"
    assert joined.choices[0].message.content == whole.choices[0].message.content
    assert joined.choices[0].logprobs.content == whole.choices[0].logprobs.content
    assert joined.usage.completion_tokens == whole.usage.completion_tokens


def test_logprobs_spell_the_content(client):
    choice = chat(client, user("Say 🦀 in Chinese"), logprobs=True, top_logprobs=20).choices[0]
    entries = choice.logprobs.content
    assert (
        bytes(byte for entry in entries for byte in entry.bytes).decode(errors="replace")
        == choice.message.content
    )
    for entry in entries:
        values = [top.logprob for top in entry.top_logprobs]
        assert len(values) == 20 and values == sorted(values, reverse=True)
        assert values[0] == entry.logprob and sum(map(math.exp, values)) <= 1.0001


def test_a_second_turn_finds_the_first_in_the_cache(client):
    first = chat(client)
    history = [*QUESTION, first.choices[0].message.to_dict(), *user("And of Italy?")]
    second = chat(client, history)
    assert "Rome" in second.choices[0].message.content
    assert second.usage.prompt_tokens_details.cached_tokens >= first.usage.total_tokens - 1


def test_concurrent_answers_equal_solo_ones(client):
    def ask(seed):
        reply = chat(
            client,
            user(f"Name {seed} birds."),
            temperature=1,
            seed=seed,
            logprobs=True,
            max_completion_tokens=10,
        )
        return reply.choices[0].to_dict()

    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(ask, range(4)))
    assert together == [ask(seed) for seed in range(4)]


def test_completions(client):
    fields = {"model": "smol", "prompt": "1, 2, 3, 4,", "temperature": 0, "stop": ["8"], "max_tokens": 20}
    assert client.completions.create(**fields).choices[0].text == " 5, 6, 7, "
    assert (
        "".join(chunk.choices[0].text for chunk in client.completions.create(**fields, stream=True))
        == " 5, 6, 7, "
    )


def test_errors_become_the_clients_exceptions(client):
    with pytest.raises(openai.BadRequestError, match="prompt is too long") as raised:
        chat(client, user("word " * 9000), stream=True)
    assert (raised.value.code, raised.value.param) == ("context_length_exceeded", "messages")
    assert raised.value.request_id


def test_a_model_whose_template_has_no_tools_can_be_made_to_call(client):
    schema = {
        "type": "object",
        "properties": {"country": {"enum": ["Peru", "France"]}},
        "required": ["country"],
    }
    function = {"name": "capital", "parameters": schema | {"additionalProperties": False}, "strict": True}
    tool = {"type": "function", "function": function}
    answer = chat(client, tools=[tool], tool_choice=tool, max_completion_tokens=64)
    (call,) = answer.choices[0].message.tool_calls
    assert json.loads(call.function.arguments) == {"country": "France"}
