"""What chat completions, Responses and Messages have in common."""

import json

import pytest

from serving import CHAT, MESSAGES, RESPONSES, user
from tool_model import CHAT_TOOL, MESSAGES_TOOL, RESPONSES_TOOL, SCHEMA, TEMPLATE

GREETINGS = {CHAT: {"messages": user("Hi")}, RESPONSES: {"input": "Hi"}, MESSAGES: {"messages": user("Hi")}}


def text(words, kind="text"):
    return {"type": kind, "text": words}


def test_one_conversation_gives_one_prompt(serve_caller):
    """A prompt that is found in the cache in full has the same tokens."""
    server = serve_caller()
    call = {"name": "weather", "arguments": '{"city": "Oslo"}'}
    said = {"content": "Checking.", "reasoning_content": "Hm.", "tool_calls": [{"id": "c", "function": call}]}
    messages = [
        {"role": "system", "content": "Be brief."},
        *user("Warm?\nToday."),
        {"role": "assistant", **said},
        {"role": "tool", "tool_call_id": "c", "content": "Error: fog"},
        {"role": "system", "content": "Mind the time."},
        *user("Try again, and then tell me all that you have found."),
    ]
    length = server.ok(CHAT, messages=messages, tools=[CHAT_TOOL])["usage"]["prompt_tokens"]
    cached = server.ok(CHAT, messages=messages, tools=[CHAT_TOOL])["usage"]["prompt_tokens_details"]
    assert cached["cached_tokens"] > length - 50

    items = [
        *user([text("Warm?", "input_text"), text("Today.", "input_text")]),
        {"type": "reasoning", "summary": [text("Hm.", "summary_text")], "content": None},
        {"type": "message", "role": "assistant", "content": [text("Checking.", "output_text")]},
        {"type": "function_call", "call_id": "c", **call},
        {"type": "function_call_output", "call_id": "c", "output": [text("Error: fog", "input_text")]},
        *messages[-2:],
    ]
    codex = {"reasoning": None, "include": ["reasoning.encrypted_content"], "text": {"verbosity": "low"}}
    usage = server.ok(RESPONSES, instructions="Be brief.", input=items, tools=[RESPONSES_TOOL], **codex)[
        "usage"
    ]
    assert (usage["input_tokens"], usage["input_tokens_details"]["cached_tokens"]) == (
        length,
        *cached.values(),
    )

    use = {"type": "tool_use", "id": "c", "name": "weather", "input": {"city": "Oslo"}}
    turns = [
        *user([text("Warm?"), text("Today.")]),
        {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm."}, text("Checking."), use]},
        *user([{"type": "tool_result", "tool_use_id": "c", "content": [text("fog")], "is_error": True}]),
        *messages[-2:],
    ]
    usage = server.ok(MESSAGES, system="Be brief.", messages=turns, tools=[MESSAGES_TOOL])["usage"]
    assert usage["cache_read_input_tokens"] == cached["cached_tokens"] == length - usage["input_tokens"]


def test_metrics_count_all_three(serve_caller):
    server = serve_caller()
    for (path, fields), tool in zip(
        GREETINGS.items(), [CHAT_TOOL, RESPONSES_TOOL, MESSAGES_TOOL], strict=True
    ):
        server.ok(path, tools=[tool], **fields)
    records = server.get("/metrics").json["recent"]
    assert {(r["endpoint"], r["reasoning_tokens"], r["tool_calls"]) for r in records} == {
        (path, 4, True) for path in GREETINGS
    }
    assert {record["tool_parser"] for record in records} == {"json_tools"}
    assert server.get("/health").json["loaded_tool_parser"] == "json_tools"


@pytest.mark.parametrize(
    ("path", "field", "sign"),
    [(RESPONSES, "input", b"response.in_progress"), (MESSAGES, "messages", b"ping")],
)
def test_a_long_prefill_sends_events_and_ends_with_its_client(serve, path, field, sign):
    server = serve("--context-size", 1_000_000, "--keep-alive-interval", 0.1, "--prefill-step-size", 32)
    body = {field: user("0123456789" * 40_000), "stream": True}
    with server.start(path, **body) as connection, connection.makefile("rb") as lines:
        signs = (line for line in lines if line == b"event: %s\n" % sign)
        assert all(next(signs) for _ in range(3))
        server.wait_for(running=1)
    server.wait_for(running=0)


def test_without_a_limit_a_reply_may_fill_the_context(serve):
    server = serve("--context-size", 400)
    assert server.ok(RESPONSES, input="Hi", ignore_eos=True)["usage"]["total_tokens"] == 400
    assert server.ok(CHAT, messages=user("Hi"), ignore_eos=True)["usage"]["total_tokens"] == 400


@pytest.mark.parametrize("family", ["llama", "qwen3_5", "gemma3"])
def test_a_random_model_is_made_to_call_and_each_turn_comes_from_the_cache(serve, goldens, family):
    server = serve("--chat-template", TEMPLATE, "--context-size", 8192, model=goldens / family)
    schema = SCHEMA | {"properties": {"city": {"enum": ["Oslo", "Bern"]}}}
    fields = {
        "tools": [MESSAGES_TOOL | {"input_schema": schema, "strict": True}],
        "max_tokens": 200,
        "seed": 1,
    }
    fields |= {"tool_choice": {"type": "tool", "name": "weather"}, "thinking": {"type": "disabled"}}
    messages, previous = user("Where is it warm today? " * 10), 0
    for _ in range(10):
        answer = server.ok(MESSAGES, messages=messages, **fields)
        (call,), usage = answer["content"], answer["usage"]
        assert answer["stop_reason"] == "tool_use" and call["input"]["city"] in ("Oslo", "Bern")
        assert usage["cache_read_input_tokens"] >= 0.9 * previous
        previous = usage["input_tokens"] + usage["cache_read_input_tokens"]
        result = {"type": "tool_result", "tool_use_id": call["id"], "content": "20"}
        messages += [{"role": "assistant", "content": [call]}, *user([result])]


def test_a_call_is_required_on_every_route(tiny):
    schema = SCHEMA | {"properties": {"city": {"const": "Oslo"}}}
    function = {"name": "weather", "parameters": schema, "strict": True}
    forced = {"tool_choice": "required", "parallel_tool_calls": False, "seed": 0}
    chat = tiny.ok(CHAT, messages=user("Hi"), tools=[{"type": "function", "function": function}], **forced)
    assert json.loads(chat["choices"][0]["message"]["tool_calls"][0]["function"]["arguments"]) == {
        "city": "Oslo"
    }
    (call,) = tiny.ok(RESPONSES, input="Hi", tools=[{"type": "function", **function}], **forced)["output"]
    assert json.loads(call["arguments"]) == {"city": "Oslo"}
    tool = {"name": "weather", "input_schema": schema, "strict": True}
    choice = {"type": "any", "disable_parallel_tool_use": True}
    (call,) = tiny.ok(MESSAGES, messages=user("Hi"), tools=[tool], tool_choice=choice, seed=0)["content"]
    assert call["input"] == {"city": "Oslo"}


def test_a_random_model_follows_a_schema_on_every_route(tiny):
    schema = SCHEMA | {"properties": {"city": {"const": "Oslo"}}}
    shape = {"type": "json_schema", "schema": schema}
    (item,) = tiny.ok(RESPONSES, input="Hi", text={"format": shape | {"name": "place"}})["output"]
    (block,) = tiny.ok(MESSAGES, messages=user("Hi"), output_config={"format": shape})["content"]
    assert json.loads(item["content"][0]["text"]) == json.loads(block["text"]) == {"city": "Oslo"}
    assert tiny.get("/metrics").json["latest"]["structured_output"]
    error = tiny.post(RESPONSES, input="Hi", text={"format": shape | {"schema": {"if": {}}}}).error(400)
    assert error["param"] == "text.format.schema"
