"""Output formats, on a random model, which has no wish to comply."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import pydantic
import pytest

from serving import CHAT, COMPLETIONS, user


class Thread(pydantic.BaseModel):
    colour: Literal["red", "grün"]
    name: str = pydantic.Field(min_length=2, max_length=6)
    plies: int = pydantic.Field(ge=1, le=12)
    lot: str | None = pydantic.Field(pattern=r"^[A-C]\d{2}$")


class Cloth(pydantic.BaseModel):
    threads: list[Thread] = pydantic.Field(min_length=1, max_length=2)
    washed: bool


SHORT = {
    "type": "array",
    "items": {"type": "integer", "minimum": 5, "maximum": 7},
    "minItems": 1,
    "maxItems": 2,
}
SHORT_PATTERN = r"\[\s*[5-7](,\s*[5-7])?\s*\]"


def answer(server, **fields):
    choice = server.ok(CHAT, messages=user("Hi"), **{"temperature": 3, "max_tokens": 1500} | fields)[
        "choices"
    ][0]
    assert choice["finish_reason"] == "stop"
    return choice["message"]["content"]


@pytest.mark.parametrize("seed", range(5))
def test_the_client_parses_a_reply(tiny, seed):
    settings = {"model": "llama", "messages": user("Hi"), "temperature": 3, "seed": seed, "max_tokens": 1500}
    completions = tiny.client().chat.completions
    parsed = completions.parse(**settings, response_format=Cloth).choices[0].message.parsed
    assert isinstance(parsed, Cloth)
    with completions.stream(**settings, response_format=Cloth) as stream:
        assert stream.get_final_completion().choices[0].message.parsed == parsed


@pytest.mark.parametrize(
    ("fields", "pattern"),
    [
        ({"response_format": {"type": "json_schema", "json_schema": {"schema": SHORT}}}, SHORT_PATTERN),
        ({"response_format": {"type": "json_object", "schema": SHORT}}, SHORT_PATTERN),
        ({"json_schema": SHORT}, SHORT_PATTERN),
        ({"guided_json": json.dumps(SHORT)}, SHORT_PATTERN),
        ({"structured_outputs": {"json": SHORT}}, SHORT_PATTERN),
        ({"regex": r" é\d{3}\n"}, r" é\d{3}\n"),
        ({"guided_regex": "a{2,4}"}, "a{2,4}"),
        ({"structured_outputs": {"regex": "a{2,4}"}}, "a{2,4}"),
        ({"choice": ["yes", "a.b"]}, r"yes|a\.b"),
        ({"guided_choice": ["yes", "no"]}, "yes|no"),
        ({"structured_outputs": {"choice": ["yes", "no"]}}, "yes|no"),
    ],
)
def test_every_spelling_holds_for_chats_and_completions(tiny, fields, pattern):
    assert re.fullmatch(pattern, answer(tiny, **fields))
    # These ignore the end tokens, so only the format's own end can stop them.
    for choice in tiny.complete(max_tokens=500, n=3, **fields)["choices"]:
        assert re.fullmatch(pattern, choice["text"]) and choice["finish_reason"] == "stop"


def test_openapis_keywords(tiny):
    schema = {"type": "boolean", "nullable": True, "x-order": 1, "externalDocs": {}}
    seen = {answer(tiny, json_schema=schema, seed=seed, temperature=100).strip() for seed in range(30)}
    assert seen == {"true", "false", "null"}
    assert answer(tiny, json_schema=schema | {"nullable": False, "enum": [None, True]}).strip() == "true"


def test_json_object(tiny):
    closers = {
        tiny.ok("/tokenize", prompt=text, add_special_tokens=False)["tokens"][-1]: 12 for text in '"}]'
    }
    for seed in range(5):
        text = answer(tiny, response_format={"type": "json_object"}, seed=seed, logit_bias=closers)
        assert isinstance(json.loads(text), dict)


def test_a_cut_reply_says_so(tiny):
    choice = tiny.complete(regex="a{500}", max_tokens=3)["choices"][0]
    assert choice["finish_reason"] == "length"


def test_company_changes_nothing(tiny):
    formats = [{"json_schema": Cloth.model_json_schema()}, {"regex": r"\w{40}"}, {"max_tokens": 60}] * 2
    requests = [{"max_tokens": 300, "seed": seed} | fields for seed, fields in enumerate(formats)]
    with ThreadPoolExecutor(len(requests)) as pool:
        together = list(pool.map(lambda fields: tiny.text(**fields), requests))
    assert together == [tiny.text(**fields) for fields in requests]


@pytest.mark.parametrize(
    ("fields", "start"),
    [
        (
            {"response_format": {"type": "json_schema", "json_schema": {"schema": {"items": {"if": {}}}}}},
            "response_format.json_schema.schema.items.if: this keyword is not supported",
        ),
        (
            {"response_format": {"type": "json_schema", "json_schema": {}}},
            "response_format.json_schema.schema",
        ),
        ({"response_format": {"type": "yaml"}}, "response_format.type must be"),
        ({"json_schema": False}, "json_schema: no output"),
        ({"structured_outputs": {"grammar": "a"}}, "structured_outputs.grammar is not supported"),
        ({"regex": "a", "choice": ["a"]}, "regex cannot be combined with choice"),
    ],
)
def test_a_refusal_has_its_path(tiny, fields, start):
    assert tiny.post(COMPLETIONS, prompt="Hi", stream=True, **fields).error(400)["message"].startswith(start)


def test_the_command_line_takes_a_schema_or_its_file(cli, goldens, tmp_path):
    (tmp_path / "schema.json").write_text(json.dumps(SHORT))
    for schema in (json.dumps(SHORT), tmp_path / "schema.json"):
        assert re.fullmatch(SHORT_PATTERN, cli.reply(goldens / "llama", "--json-schema", schema, "-m", 300))
    assert "schema.if: " in cli.error("generate", "--model", "absent", "--json-schema", '{"if": {}}')
    assert "absent.json" in cli.error("generate", "--json-schema", tmp_path / "absent.json")


@pytest.mark.parametrize("thinks", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_reasoning_is_free_and_the_answer_is_not(cli, goldens, thinks, seed):
    template = (
        "{% for message in messages %}{{ message.content }}\n{% endfor %}"
        "{% if add_generation_prompt %}<think>\n{% if not enable_thinking %}</think>\n{% endif %}{% endif %}"
    )
    flags = ["--enable-thinking", "--thinking-budget", 12] if thinks else ["--disable-thinking"]
    flags += [
        "--thinking-start-token",
        "<think>",
        "--thinking-end-token",
        "</think>",
        "--chat-template",
        template,
    ]
    flags += [
        "--json-schema",
        json.dumps(SHORT),
        "-m",
        400,
        "--temp",
        3,
        "--seed",
        seed,
        "--verbose",
        "false",
    ]
    result = cli.run("generate", "--model", goldens / "llama", *flags)
    assert result.returncode == 0, result.stderr
    assert re.fullmatch(SHORT_PATTERN, result.stdout.strip())
    assert bool(result.stderr.strip()) == thinks
