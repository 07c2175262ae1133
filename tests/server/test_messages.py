"""Anthropic's Messages API, as its client and Claude Code use it."""

import json

import anthropic
import pydantic
import pytest
from anthropic.types import Message, RawMessageStreamEvent

from scripted import POISON
from serving import MESSAGES, user
from tool_model import CITIES, INSIDE_FIRST_CALL, MESSAGES_TOOL

ASK = {"model": "claude-any", "max_tokens": 32000, "messages": user("Warm?"), "tools": [MESSAGES_TOOL]}
RESULT = {"type": "tool_result", "tool_use_id": "c", "content": "20"}


class Verdict(pydantic.BaseModel):
    warm: bool


def accumulate(client, **fields):
    with client.messages.stream(**fields) as stream:
        return stream.get_final_message()


def parse(client, **fields):
    return client.messages.parse(**fields)


@pytest.fixture
def client(caller):
    with caller.anthropic_client() as client:
        yield client


def whole_prompt(usage):
    return usage.input_tokens + usage.cache_read_input_tokens + usage.cache_creation_input_tokens


@pytest.mark.parametrize("ask", [accumulate, parse])
def test_the_client_completes_a_tool_loop(client, ask):
    messages, previous = [], 0
    for _ in range(3):
        messages += user("Warm?")
        calling = ask(client, **ASK | {"messages": messages})
        thinking, text, *calls = calling.content
        assert (thinking.thinking, text.text, calling.stop_reason) == (
            "I should look.",
            "Checking.",
            "tool_use",
        )
        assert thinking.signature and [call.input["city"] for call in calls] == CITIES
        counted = client.messages.count_tokens(model="any", messages=messages, tools=[MESSAGES_TOOL])
        assert whole_prompt(calling.usage) == counted.input_tokens
        assert calling.usage.cache_read_input_tokens >= 0.9 * previous
        messages.append({"role": "assistant", "content": calling.content})
        messages += user([RESULT | {"tool_use_id": call.id} for call in calls])
        answer = ask(client, **ASK | {"messages": messages}, output_format=Verdict)
        assert (answer.parsed_output.warm, answer.stop_reason) == (True, "end_turn")
        messages.append({"role": "assistant", "content": answer.content})
        previous = whole_prompt(answer.usage)


def test_events_come_in_order_and_fit_the_clients_types(caller):
    events = [
        e for e in caller.post(f"{MESSAGES}?beta=true", stream=True, **ASK).events if e["type"] != "ping"
    ]
    for event in events:
        pydantic.TypeAdapter(RawMessageStreamEvent).validate_python(event)
    steps = [(event.get("index"), event.get("delta", {}).get("type", event["type"])) for event in events]
    deltas = [
        ["thinking_delta", "signature_delta"],
        ["text_delta"],
        ["input_json_delta"],
        ["input_json_delta"],
    ]
    blocks = [
        (index, kind)
        for index, inner in enumerate(deltas)
        for kind in ("content_block_start", *inner, "content_block_stop")
    ]
    assert list(dict.fromkeys(steps)) == [
        (None, "message_start"),
        *blocks,
        (None, "message_delta"),
        (None, "message_stop"),
    ]
    start, end = events[0]["message"], events[-2]
    assert start["content"] == [] and start["usage"]["input_tokens"] == end["usage"]["input_tokens"] > 0
    assert (
        Message.model_validate(caller.ok(MESSAGES, **ASK)).usage.output_tokens
        == end["usage"]["output_tokens"]
    )


@pytest.mark.parametrize("ask", [accumulate, parse])
def test_stop_reasons(client, ask):
    stopped = ask(client, **ASK | {"messages": user([RESULT])}, stop_sequences=["Q:", "true"])
    assert (stopped.stop_reason, stopped.stop_sequence) == ("stop_sequence", "true")
    assert stopped.content[-1].text == '{"warm": '
    assert ask(client, **ASK | {"max_tokens": INSIDE_FIRST_CALL}).stop_reason == "max_tokens"
    full = ask(client, model="any", max_tokens=99, messages=user("x" * 8177))
    assert full.stop_reason == "model_context_window_exceeded"


def test_a_whole_message_leaves_out_a_call_that_is_cut_short(client):
    message = parse(client, **ASK | {"max_tokens": INSIDE_FIRST_CALL})
    assert [block.type for block in message.content] == ["thinking", "text"]


def test_thinking_and_tool_choice(client):
    assert [block.text for block in parse(client, **ASK, thinking={"type": "disabled"}).content] == [
        "At once."
    ]
    single = parse(client, **ASK, tool_choice={"type": "auto", "disable_parallel_tool_use": True})
    assert [block.type for block in single.content] == ["thinking", "text", "tool_use"]


def test_a_budget_closes_the_thinking(serve_caller):
    server = serve_caller(answering=["Yes."])
    thinking, text = server.ok(MESSAGES, **ASK, thinking={"type": "enabled", "budget_tokens": 2})["content"]
    assert (thinking["thinking"], text["text"]) == ("I should", "Yes.")


def test_a_last_assistant_message_is_continued(caller):
    def count(*more):
        return caller.ok(f"{MESSAGES}/count_tokens", messages=[*user("Hi"), *more])["input_tokens"]

    assert count({"role": "assistant", "content": "Well"}) == count() + len("Well")


def test_the_billing_header_does_not_spoil_the_cache(client):
    def usage(stamp):
        texts = [f"x-anthropic-billing-header: cch={stamp};", "Be brief. " * 40]
        system = [{"type": "text", "text": text, "cache_control": {"type": "ephemeral"}} for text in texts]
        return parse(client, **ASK, system=system).usage

    first, second = usage("a"), usage("something longer")
    assert whole_prompt(first) == whole_prompt(second) and second.input_tokens < 50


def test_claude_codes_settings_suit_a_model_that_cannot_reason(tiny):
    fields = {"thinking": {"type": "adaptive"}, "output_config": {"effort": "high"}, "max_tokens": 4}
    fields |= {"metadata": {"user_id": "u"}, "context_management": {"edits": []}}
    fields["messages"] = [*user("Hi"), {"role": "system", "content": "Mind the time."}]
    fields["tools"] = [MESSAGES_TOOL, {"type": "web_search_20250305", "name": "web_search"}]
    assert tiny.ok(MESSAGES, **ASK | fields)["usage"]["output_tokens"] > 0
    assert tiny.ok(MESSAGES, **ASK | fields | {"thinking": {"type": "enabled", "budget_tokens": 31999}})


def test_errors_have_anthropics_shape(serve_caller):
    server = serve_caller("--api-key", "secret")
    with server.anthropic_client("wrong") as client, pytest.raises(anthropic.AuthenticationError) as raised:
        parse(client, **ASK)
    assert (raised.value.body["type"], raised.value.body["error"]["type"]) == (
        "error",
        "authentication_error",
    )
    assert raised.value.request_id
    with server.anthropic_client("secret") as client:
        assert [model.type for model in client.models.list()] == ["model"]
        for ask in (accumulate, parse):
            with pytest.raises(anthropic.BadRequestError, match="prompt is too long: 9"):
                ask(client, **ASK | {"messages": user("x" * 9000)})
            with pytest.raises(anthropic.APIStatusError) as raised:
                ask(client, **ASK | {"messages": user(POISON)})
            assert raised.value.body["type"] == "error"


@pytest.mark.parametrize(
    ("fields", "name"),
    [
        ({"messages": []}, "messages"),
        ({"messages": [{"role": "tool", "content": "x"}]}, "messages[0].role"),
        ({"messages": user([{"type": "image", "source": {}}])}, "messages[0].content[0].source.type"),
        ({"messages": user([{"type": "tool_result"}])}, "messages[0].content[0].tool_use_id"),
        ({"system": 5}, "system"),
        ({"stop_sequences": [""]}, "stop_sequences"),
        ({"tools": [{"name": "f", "input_schema": []}]}, "tools[0].input_schema"),
        ({"tool_choice": {"type": "all"}}, "tool_choice.type"),
        ({"output_config": {"effort": "great"}}, "output_config.effort"),
        ({"mcp_servers": [{}]}, "mcp_servers"),
    ],
    ids=json.dumps,
)
def test_a_bad_field_is_named(caller, fields, name):
    answer = caller.post(MESSAGES, **ASK | fields)
    assert (answer.status, answer.json["error"]["type"]) == (400, "invalid_request_error")
    assert answer.json["error"]["message"].startswith(f"{name} ")
