"""What coding agents send, through each published template in the folder TREADLE_TEMPLATES."""

import json
import random

import pytest
from chat_cases import BOOKING, WEATHER, assistant, call, parts, result, system, tool, user
from test_templates import driver, each_published, ours, theirs, tokenizer  # noqa: F401

# These fail in transformers too, given tools: they change lists, print generators or want other variables.
BROKEN = ("Kimi-K2-Instruct", "Kimi-K2-Thinking", "llama-cpp-deepseek-r1", "firefunction", "command-r-plus")
# These write calls in formats of their own, so requests with tools are refused.
UNKNOWN_FORMAT = ("GigaChat3", "functionary-medium-v3.2", "glimmer", "phi4_mini")
# These have no place for text beside a call, and Treadle warns of that.
NO_TEXT_BESIDE_CALLS = ("Mistral-Nemo", "mistral7b_v03", "Mistral-Small-3.2")
# These cut the reasoning out of earlier turns on purpose.
CUTS_REASONING = ("Apriel-1.6", "QwQ", "R1-Distill", "rwkv", "LFM2.5-Instruct")

TOOLS = [WEATHER, BOOKING]


def is_among(path, names):
    return any(name in path.stem for name in names)


@pytest.fixture
def render(ours, path):  # noqa: F811
    if is_among(path, BROKEN):
        pytest.skip("the template cannot render tools")

    def prompt(messages, **options):
        reply = ours(path.read_text(), **{"messages": messages, "tools": TOOLS, **options})
        assert "text" in reply, reply["error"]
        return reply["text"]

    return prompt


def developer(text):
    return {"role": "developer", "content": text}


def calling(*cities, content=None, **more):
    """As clients send it: long ids, arguments as strings, and results without names."""
    calls = [
        {**call(0, "get_weather", json.dumps({"city": city})), "id": f"call_0123456789abcdef{city}"}
        for city in cities
    ]
    results = [{"role": "tool", "tool_call_id": c["id"], "content": f"Zq{c['id'][-1]}r"} for c in calls]
    return [assistant(content, tool_calls=calls, **more), *results]


REQUESTS = {
    "developer": [developer("Zq1"), user("Zq2")],
    "several_instructions": [system("Zq1"), developer(parts("Zq2", "Zq3")), system("Zq4"), user("Zq5")],
    "late_system": [system("Zq1"), user("Zq2"), assistant("Zq3"), system("Zq4"), user("Zq5")],
    "last_developer": [user("Zq1"), assistant("Zq2"), user("Zq3"), developer("Zq4")],
    "repeated_roles": [user("Zq1"), user(parts("Zq2")), assistant("Zq3"), assistant("Zq4"), user("Zq5")],
    "greeting": [system("Zq1"), assistant("Zq2"), user("Zq3")],
    "parallel_calls": [user("Zq1"), *calling("Zq2", "Zq3")],
    "system_after_result": [user("Zq1"), *calling("Zq2"), system("Zq3")],
    "user_after_result": [user("Zq1"), *calling("Zq2"), user("Zq3"), assistant("Zq4"), user("Zq5")],
    "text_beside_call": [user("Zq1"), *calling("Zq2", content="Zq3", reasoning_content="Hm.")],
}


def words_in(messages):
    return {"Zq" + rest[:2].rstrip('"\\') for rest in json.dumps(messages).split("Zq")[1:]}


@each_published
def test_nothing_vanishes(render, path):
    for name, messages in REQUESTS.items():
        text = render(messages)
        lost = {word for word in words_in(messages) if word not in text}
        excused = name == "text_beside_call" and is_among(path, NO_TEXT_BESIDE_CALLS)
        assert lost == ({"Zq3"} if excused else set()), name
        assert "get_weather" in text and "book-trip" in text, name


@each_published
def test_tools_need_no_descriptions(render):
    bare = {"name": "ZqBare", "parameters": {"type": "object", "properties": {"zq": {"type": "string"}}}}
    tools = [{"type": "function", "function": bare}, {"type": "function", "function": {"name": "ZqEmpty"}}]
    text = render([user("Hi")], tools=tools)
    assert "ZqBare" in text and "ZqEmpty" in text


@each_published
def test_every_effort_renders(render):
    for effort in ("none", "minimal", "low", "medium", "high", "xhigh", "max"):
        assert "Zq" in render([user("Zq")], effort=effort)


@each_published
def test_a_tool_loop_only_appends(render):
    messages = [system("Be brief."), user("Go.")]
    for turn in range(3):
        messages += [*calling(f"Zq{turn}", reasoning_content=f"Step {turn}."), system(f"Note {turn}.")]
        before = render(messages)
        after = render([*messages, *calling("Zq9", reasoning_content="More.")])
        assert after.startswith(before[: before.index(f"Note {turn}.") + 7])


@each_published
def test_reasoning_is_replayed(render, ours, path):  # noqa: F811
    source = path.read_text()
    if ours(source, output=[]).get("reasoning_open") is None or is_among(path, CUTS_REASONING):
        pytest.skip("the template shows no earlier reasoning")
    for key in ("reasoning_content", "reasoning", "thinking"):
        text = render([user("Go."), *calling("Paris", **{key: "ZqThought"})], thinking=True)
        assert "ZqThought" in text


EDIT = tool(
    "fs-write",
    "Writes.",
    {
        "text": {"type": "string", "description": "What."},
        "code": {"type": "string", "description": "Digits."},
        "count": {"type": "integer", "description": "How often."},
        "force": {"type": "boolean", "description": "Whether."},
        "options": {"type": "object", "description": "More.", "properties": {}},
    },
    ["text"],
)
ARGUMENTS = {
    "text": '\tif (x) { "é🦀" <b> ]\n',
    "code": "007",
    "count": -3,
    "force": True,
    "options": {"a": [1.5, False, "}"], "b": {}},
}


@each_published
@pytest.mark.parametrize("count", [1, 2])
def test_calls_come_back_from_the_template(render, ours, path, count):  # noqa: F811
    source, tools = path.read_text(), [EDIT, WEATHER]
    if is_among(path, UNKNOWN_FORMAT):
        assert ours(source, output=[]) == {"error": "unknown format"}
        return
    if count > 1 and ours(source, output=[])["format"] in ("harmony", "llama3"):
        pytest.skip("a turn has one call")
    calls = [call(1, "fs-write", ARGUMENTS), call(2, "get_weather", {"city": "Zürich"})][:count]
    results = [result(n + 1, c["function"]["name"], "Done") for n, c in enumerate(calls)]
    asked = render([user("ZqAsk")], tools=tools).rpartition("ZqAsk")[2]
    whole = render([user("ZqAsk"), assistant("", tool_calls=calls), *results], tools=tools)
    turn = whole.rpartition("ZqAsk")[2]
    if ours(source, output=[])["format"] == "llama3" or "gptoss" in path.stem:
        turn = turn.removeprefix(asked)

    expected = [(c["function"]["name"], c["function"]["arguments"], True) for c in calls]
    cuts = sorted(random.Random(count).sample(range(len(turn)), len(turn) // 4))
    replies = [
        ours(source, tools=tools, output=pieces)
        for pieces in (
            [turn],
            list(turn),
            [turn[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)],
        )
    ]
    assert replies[0] == replies[1] == replies[2]
    assert [(name, json.loads(text), done) for name, text, done in replies[0]["calls"]] == expected, turn
