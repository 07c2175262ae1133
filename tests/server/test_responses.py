"""OpenAI's Responses API, as its client and Codex use it."""

import json

import openai
import pydantic
import pytest
from openai.types.responses import Response, ResponseStreamEvent

from scripted import POISON
from serving import RESPONSES, user
from tool_model import ANSWER, CITIES, INSIDE_FIRST_CALL, RESPONSES_TOOL

ASK = {"input": "Warm?", "tools": [RESPONSES_TOOL]}
CODEX_TOOLS = [
    {"type": "web_search"},
    {"type": "namespace", "name": "mcp__sky", "description": "About the sky.", "tools": [RESPONSES_TOOL]},
    {
        "type": "custom",
        "name": "apply_patch",
        "description": "Edits files.",
        "format": {"type": "grammar", "syntax": "lark", "definition": "start: PATCH"},
    },
]
CODEX_SCRIPT = [
    '<tool_call>\n{"name": "mcp__sky__weather", "arguments": {"city": "Oslo"}}\n</tool_call>\n',
    '<tool_call>\n{"name": "apply_patch", "arguments": {"inp',
    *('ut": "*** Begin\\', 'n\\"a\\" \\ud83e', "\\udd", '80 é"', "}}\n</tool_call>"),
]
PATCH = '*** Begin\n"a" 🦀 é'


class Place(pydantic.BaseModel):
    city: str


class Verdict(pydantic.BaseModel):
    warm: bool


def accumulate(client, **fields):
    with client.responses.stream(**fields) as stream:
        return stream.get_final_response()


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize("ask", [accumulate, lambda client, **fields: client.responses.parse(**fields)])
def test_the_client_completes_a_tool_loop(caller, ask, stored):
    fixed = {"model": "any", "tools": [openai.pydantic_function_tool(Place, name="weather")], "store": stored}
    history, responses = [], []

    def turn(items, **fields):
        history.extend(items)
        if stored and responses:
            fields["previous_response_id"] = responses[-1].id
        response = ask(client, input=items if stored else history, **fixed, **fields)
        if responses:
            assert response.usage.input_tokens > responses[-1].usage.input_tokens
            assert response.usage.input_tokens_details.cached_tokens >= 0.9 * responses[-1].usage.input_tokens
        history.extend(response.output)
        responses.append(response)
        return response

    with caller.client() as client:
        for _ in range(3):
            reasoning, message, *calls = turn(user("Warm?")).output
            assert (reasoning.content[0].text, message.content[0].text) == ("I should look.", "Checking.")
            assert [call.parsed_arguments.city for call in calls] == CITIES
            results = [{"type": "function_call_output", "call_id": c.call_id, "output": "20"} for c in calls]
            assert turn(results, text_format=Verdict).output_parsed.warm


def test_events_come_in_order_and_fit_the_clients_types(caller):
    events = caller.post(RESPONSES, stream=True, **ASK).events
    for event in events:
        pydantic.TypeAdapter(ResponseStreamEvent).validate_python(event)
    assert [event["sequence_number"] for event in events] == list(range(len(events)))

    def item(*inner):
        return ["output_item.added", *inner, "output_item.done"]

    def words(kind):
        return item("content_part.added", f"{kind}.delta", f"{kind}.done", "content_part.done")

    types = [event["type"].removeprefix("response.") for event in events]
    assert [kind for kind, before in zip(types, ["", *types], strict=False) if kind != before] == [
        *("created", "in_progress", *words("reasoning_text"), *words("output_text")),
        *item("function_call_arguments.delta", "function_call_arguments.done") * 2,
        "completed",
    ]
    final = events[-1]["response"]
    assert events[0]["response"]["output"] == []
    assert final["output"] == [event["item"] for event in events if event["type"].endswith("item.done")]
    assert final["usage"]["output_tokens_details"]["reasoning_tokens"] == 4
    whole = Response.model_validate(caller.ok(RESPONSES, **ASK))
    assert [item.type for item in whole.output] == [item["type"] for item in final["output"]]


@pytest.mark.parametrize("in_input", [False, True])
def test_namespaces_custom_tools_and_hosted_tools(serve_caller, in_input):
    server = serve_caller(calling=CODEX_SCRIPT)
    fields = {"input": user("Go"), "tools": CODEX_TOOLS}
    if in_input:
        fields = {
            "input": [{"type": "additional_tools", "role": "developer", "tools": CODEX_TOOLS}, *user("Go")]
        }
    events = server.post(RESPONSES, stream=True, **fields).events
    grouped, custom = events[-1]["response"]["output"]
    assert (grouped["type"], grouped["namespace"], grouped["name"]) == (
        "function_call",
        "mcp__sky",
        "weather",
    )
    assert (custom["type"], custom["name"], custom["input"]) == ("custom_tool_call", "apply_patch", PATCH)
    deltas = [event["delta"] for event in events if event["type"] == "response.custom_tool_call_input.delta"]
    assert len(deltas) > 1 and "".join(deltas) == PATCH
    assert 'tools[0], whose type is "web_search"' in server.log

    results = [
        {"type": f"{c['type']}_output", "call_id": c["call_id"], "output": "ok"} for c in (grouped, custom)
    ]
    answer = server.ok(RESPONSES, **fields | {"input": [*fields["input"], grouped, custom, *results]})
    assert answer["output"][-1]["content"][0]["text"] == ANSWER
    cut = server.ok(RESPONSES, max_output_tokens=4, **fields)["output"][-1]
    assert (cut["status"], cut["input"]) == ("incomplete", "")


def test_a_call_that_is_cut_short_is_incomplete(caller):
    *events, last = caller.post(RESPONSES, stream=True, max_output_tokens=INSIDE_FIRST_CALL, **ASK).events
    assert last["type"] == "response.incomplete"
    assert last["response"]["incomplete_details"] == {"reason": "max_output_tokens"}
    assert last["response"]["output"][-1]["status"] == "incomplete"
    assert all(event["type"] != "response.function_call_arguments.done" for event in events)
    assert caller.ok(RESPONSES, previous_response_id=last["response"]["id"], **ASK)["status"] == "completed"


def test_reasoning_can_be_turned_off(caller):
    (message,) = caller.ok(RESPONSES, input="Hi", reasoning={"effort": "none"})["output"]
    assert message["content"][0]["text"] == "At once."


def test_failures_are_events_that_codex_understands(caller):
    created, _, failed = caller.post(RESPONSES, input="x" * 9000, stream=True).events
    assert (created["type"], failed["type"]) == ("response.created", "response.failed")
    assert failed["response"]["error"]["code"] == "context_length_exceeded"
    assert caller.post(RESPONSES, input="x" * 9000).error(400)["code"] == "context_length_exceeded"
    failed = caller.post(RESPONSES, input=POISON, stream=True).events[-1]["response"]
    assert failed["status"] == "failed" and isinstance(failed["error"]["code"], str)


def is_stored(server, response, headers=None):
    return server.get(f"{RESPONSES}/{response['id']}", headers).status == 200


def test_get_and_delete(caller):
    with caller.client() as client:
        first = client.responses.create(model="any", instructions="Only for this turn.", **ASK)
        second = client.responses.create(model="any", previous_response_id=first.id, **ASK)
        assert client.responses.retrieve(first.id) == first
        replayed = [*user("Warm?"), *first.output, *user("Warm?")]
        stateless = client.responses.create(model="any", **ASK | {"input": replayed}, store=False)
        assert second.usage.input_tokens == stateless.usage.input_tokens
        client.responses.delete(first.id)
        for gone in (first, stateless):
            with pytest.raises(openai.NotFoundError):
                client.responses.retrieve(gone.id)
        assert client.responses.create(model="any", previous_response_id=second.id, **ASK)
    error = caller.post(RESPONSES, previous_response_id=first.id, **ASK).error(404)
    assert (error["param"], error["code"]) == ("previous_response_id", "previous_response_not_found")


def test_tenants_have_their_own_responses(caller):
    ours, theirs = {"X-Tenant-Id": "a"}, {"X-Tenant-Id": "b"}
    response = caller.ok(RESPONSES, ours, **ASK)
    assert not is_stored(caller, response) and not is_stored(caller, response, theirs)
    assert caller.post(RESPONSES, theirs, previous_response_id=response["id"], **ASK).error(404)
    assert caller.send("DELETE", f"{RESPONSES}/{response['id']}", None, theirs).error(404)
    assert is_stored(caller, response, ours)


@pytest.mark.parametrize("limit", [("--response-store-count", 2), ("--response-store-size", "12kB")])
def test_the_least_recently_used_response_leaves(serve_caller, limit):
    server = serve_caller(*limit)
    first, second = (server.ok(RESPONSES, input="x" * 4000) for _ in range(2))
    assert is_stored(server, first)
    third = server.ok(RESPONSES, input="x" * 4000)
    assert [is_stored(server, response) for response in (first, second, third)] == [True, False, True]


def test_a_response_too_large_to_store_says_so(serve_caller):
    server = serve_caller("--response-store-size", "3kB")
    small, large = (server.ok(RESPONSES, input="x" * size) for size in (1, 4000))
    assert (small["store"], large["store"]) == (True, False)
    assert is_stored(server, small) and not is_stored(server, large)


@pytest.mark.parametrize(
    ("fields", "name"),
    [
        ({"input": None}, "input"),
        ({"input": 5}, "input"),
        ({"input": [{"type": "item_reference", "id": "x"}]}, "input[0]"),
        ({"input": [{"type": "function_call_output", "output": "x"}]}, "input[0].call_id"),
        ({"input": user([{"type": "input_image", "image_url": "data:,"}])}, "input[0].content[0]"),
        ({"tools": [RESPONSES_TOOL, {"type": "custom", "name": "weather"}]}, "tools[1].name"),
        ({"tool_choice": {"type": "web_search"}}, "tool_choice"),
        ({"tool_choice": {"type": "function", "name": "absent"}}, "tool_choice"),
        ({"reasoning": {"effort": "great"}}, "reasoning.effort"),
        ({"max_output_tokens": 0}, "max_output_tokens"),
        ({"background": True}, "background"),
        ({"conversation": "c"}, "conversation"),
        ({"truncation": "auto"}, "truncation"),
        ({"top_logprobs": 2}, "top_logprobs"),
        ({"n": 2}, "n"),
    ],
    ids=json.dumps,
)
def test_a_bad_field_is_named(caller, fields, name):
    assert caller.post(RESPONSES, stream=True, **ASK | fields).error(400)["param"] == name
