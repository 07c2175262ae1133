"""Tools and reasoning in chat completions."""

import json

import openai
import pydantic
import pytest

from serving import CHAT, user
from tool_model import ANSWER, CALLING, CHAT_TOOL, CITIES, FUNCTION, INSIDE_FIRST_CALL

ASK = {"model": "any", "messages": user("Warm?"), "tools": [CHAT_TOOL]}
STRICT_TOOL = {"type": "function", "function": FUNCTION | {"strict": True}}
AFTER_RESULT = [*user("Warm?"), {"role": "tool", "tool_call_id": "c", "content": "20"}]


class Place(pydantic.BaseModel):
    city: str


class Verdict(pydantic.BaseModel):
    warm: bool


def accumulate(client, **fields):
    with client.chat.completions.stream(stream_options={"include_usage": True}, **fields) as stream:
        return stream.get_final_completion()


@pytest.mark.parametrize(
    "ask", [accumulate, lambda client, **fields: client.chat.completions.parse(**fields)]
)
def test_the_client_completes_a_tool_loop(caller, ask):
    tools = [openai.pydantic_function_tool(Place, name="weather")]
    messages, previous = [], 0
    with caller.client() as client:
        for _ in range(3):
            messages += user("Warm?")
            calling = ask(client, model="any", messages=messages, tools=tools)
            message = calling.choices[0].message
            assert calling.choices[0].finish_reason == "tool_calls"
            assert (message.reasoning_content, message.content) == ("I should look.", "Checking.")
            assert [call.function.parsed_arguments.city for call in message.tool_calls] == CITIES
            assert calling.usage.completion_tokens_details.reasoning_tokens == 4
            assert calling.usage.prompt_tokens_details.cached_tokens >= 0.9 * previous
            messages.append(message)
            messages += [{"role": "tool", "tool_call_id": c.id, "content": "20"} for c in message.tool_calls]
            answer = ask(client, model="any", messages=messages, tools=tools, response_format=Verdict)
            assert (answer.choices[0].message.parsed.warm, answer.choices[0].finish_reason) == (True, "stop")
            messages.append(answer.choices[0].message)
            previous = answer.usage.prompt_tokens


def test_streamed_calls_have_indexes_and_say_their_id_and_name_once(caller):
    deltas = [chunk["choices"][0]["delta"] for chunk in caller.post(CHAT, stream=True, **ASK).chunks]
    parts = [part for delta in deltas for part in delta.get("tool_calls", [])]
    assert [part["index"] for part in parts if "id" in part] == [0, 1]
    assert [part["function"]["name"] for part in parts if "name" in part["function"]] == ["weather"] * 2
    assert len({part["id"] for part in parts if "id" in part}) == 2
    for index, call in enumerate(caller.ok(CHAT, **ASK)["choices"][0]["message"]["tool_calls"]):
        pieces = [part["function"]["arguments"] for part in parts if part["index"] == index]
        assert len(pieces) > 1 and "".join(pieces) == call["function"]["arguments"]
    assert "".join(delta.get("reasoning", "") for delta in deltas) == "I should look."


def test_a_call_that_is_cut_short_ends_in_length_and_can_be_replayed(caller):
    choice = caller.ok(CHAT, max_tokens=INSIDE_FIRST_CALL, **ASK)["choices"][0]
    assert choice["finish_reason"] == "length"
    assert caller.ok(CHAT, **ASK | {"messages": [*user("Warm?"), choice["message"], *user("Again")]})


@pytest.mark.parametrize(
    "fields",
    [{"parallel_tool_calls": False}, {"tool_choice": {"type": "function", "function": {"name": "weather"}}}],
)
def test_one_call_at_most(serve_caller, fields):
    server = serve_caller(calling=[piece for piece in CALLING if piece != "Checking."])
    choice = server.ok(CHAT, **ASK, **fields)["choices"][0]
    assert (len(choice["message"]["tool_calls"]), choice["finish_reason"]) == (1, "tool_calls")


def test_tool_choice_none_calls_nothing(caller):
    choice = caller.ok(CHAT, tool_choice="none", max_tokens=30, **ASK)["choices"][0]
    assert "tool_calls" not in choice["message"] and choice["finish_reason"] != "tool_calls"


@pytest.mark.parametrize("name", ["reasoning_content", "reasoning"])
def test_replayed_reasoning_reaches_the_prompt(caller, name):
    messages = [*user("a"), {"role": "assistant", "content": "b", name: "because"}, *user("c")]
    assert "<think>because</think>b" in caller.ok("/apply-template", messages=messages)["prompt"]


def said(server, messages=AFTER_RESULT, **fields):
    message = server.ok(CHAT, messages=messages, **fields)["choices"][0]["message"]
    return message.get("reasoning_content"), message["content"]


def test_stops_apply_to_the_answer_alone(caller):
    assert said(caller, stop=["Q:", "true"]) == ("Q: done", '{"warm": ')


@pytest.mark.parametrize(
    "fields",
    [
        {"enable_thinking": False},
        {"reasoning_effort": "none"},
        {"reasoning": {"enabled": False}},
        {"thinking": {"type": "disabled"}},
        {"chat_template_kwargs": {"enable_thinking": False}},
    ],
)
def test_a_request_turns_reasoning_off_over_the_servers_default(serve_caller, fields):
    assert said(serve_caller("--enable-thinking"), **fields) == (None, "At once.")


@pytest.mark.parametrize(
    "env",
    [
        {"TREADLE_DISABLE_THINKING": "1"},
        {"TREADLE_REASONING_EFFORT": "none"},
        {"TREADLE_CHAT_TEMPLATE_ARGS": json.dumps({"enable_thinking": False})},
    ],
)
def test_a_request_turns_reasoning_on_over_the_servers_default(serve_caller, env):
    server = serve_caller(env=env)
    assert said(server) == (None, "At once.")
    assert said(server, thinking={"type": "adaptive"}, output_config={"effort": "high"}) == (None, "At once.")
    assert said(server, enable_thinking=True) == said(server, reasoning_effort="low") == ("Q: done", ANSWER)


def test_a_budget_closes_the_reasoning(serve_caller):
    server = serve_caller("--thinking-budget", 2, answering=["Yes."])
    assert said(server, user("Warm?")) == ("I should", "Yes.")
    assert said(server, user("Warm?"), thinking_budget=3) == ("I should look.", "Yes.")
    assert said(server, user("Warm?"), thinking_budget=-1)[1].startswith("Checking.")


@pytest.mark.parametrize("tools", [None, [CHAT_TOOL], [STRICT_TOOL]])
def test_reasoning_that_a_budget_closed_stays_closed(caller, tools):
    """After the closing delimiter this model would like to open another block."""
    answer = caller.ok(CHAT, messages=user("Warm?"), tools=tools, thinking_budget=2, max_tokens=60)
    message = answer["choices"][0]["message"]
    assert message["reasoning_content"] == "I should"
    assert "think" not in (message["content"] or "")


@pytest.mark.parametrize("choice", ["auto", "required"])
def test_only_a_strict_tools_schema_can_fail_a_chat(caller, choice):
    note = {"type": "object", "properties": {"text": {"type": "string", "maxLength": 65536}}}

    def ask(strict, **properties):
        schema = {"type": "object", "properties": {"city": {"type": "string"}, **properties}}
        tool = {"type": "function", "function": FUNCTION | {"parameters": schema, "strict": strict}}
        return caller.post(CHAT, **ASK | {"tools": [tool]}, tool_choice=choice, max_tokens=20)

    twice = {"type": "string", "pattern": r"(a)\1"}
    assert ask(False, note=note, twice=twice).status == ask(True, note=note).status == 200
    assert "properties.twice.pattern" in ask(True, twice=twice).error(400)["message"]


def test_delimiters_can_be_given(serve_caller):
    server = serve_caller(
        "--thinking-start-token", "((", "--thinking-end-token", "))", calling=["((a", "))b))c"]
    )
    assert said(server, user("Hi")) == ("a", "b))c")
    assert said(server, user("Hi"), thinking_end_token="b))") == ("a))", "c")
