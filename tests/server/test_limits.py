"""Requests that would cost far more than any real one are refused, and large real ones are not."""

import pytest

from serving import CHAT, COMPLETIONS, MESSAGES, RESPONSES, user

BOOKS = "loom " * 1_600_001


def tools(count, field, strict):
    schema = {"type": "object", "properties": {"text": field}, "required": ["text"]}
    functions = [{"name": f"tool_{index}", "parameters": schema, "strict": strict} for index in range(count)]
    return [{"type": "function", "function": function} for function in functions]


def test_a_body_of_too_many_values(tiny):
    answer = tiny.send("POST", CHAT, b'{"messages": [' + b"0," * 4_000_000 + b"0]}")
    assert "more than 4000000 values" in answer.error(400)["message"]


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (COMPLETIONS, {"prompt": BOOKS}),
        ("/tokenize", {"prompt": BOOKS}),
        (CHAT, {"messages": user(BOOKS)}),
        (MESSAGES, {"messages": user(BOOKS), "max_tokens": 1}),
        (RESPONSES, {"input": BOOKS}),
    ],
    ids=["completion", "tokenize", "chat", "messages", "responses"],
)
def test_a_text_far_beyond_the_context_is_not_tokenised(tiny, path, body):
    answer = tiny.post(path, **body)
    assert answer.status == 400 and "bytes > 8000000 maximum" in answer.json["error"]["message"]


def test_the_schemas_of_tools_share_a_budget(serve_caller):
    server = serve_caller("--context-size", 20_000)
    request = {"messages": user("Hi"), "tool_choice": "required", "max_tokens": 1}
    server.ok(CHAT, tools=tools(35, {"type": "string", "format": "date"}, True), **request)
    costly = {"type": "string", "pattern": "[ab]*a[ab]{13}$"}
    refusal = server.post(CHAT, tools=tools(35, costly, True), **request).error(400)
    assert "too complex to enforce together" in refusal["message"]
    server.ok(CHAT, tools=tools(35, costly, False), **request)
