"""Compares the grammar with the jsonschema package and with Python's re, on seeded random cases."""

import datetime
import decimal
import enum
import ipaddress
import json
import math
import os
import random
import re
import subprocess
import uuid
from pathlib import Path
from typing import Annotated, Literal

import pydantic
import pytest
from jsonschema import Draft202012Validator, FormatChecker

BUILD = Path(__file__).parents[2] / (os.environ.get("TREADLE_BUILD") or "build")
NAMES = ["a", "ab", "b", "größe", 'q"', "", "😀"]
PATTERNS = ["^[a-c]+$", "b", r"^\d{2,3}$", "^(ab)*$", r"^\S+$", "c$", "^[^a]", "^é|😀$", r"^(?!a).*$"]
STRINGS = ["", "a", "ab", "abab", "abc", "12", "123", "b c", "é", "x😀", 'q"\n\\', "\x01/", "cccccc"]
NUMBERS = [0, 1, -1, 2, 3, 7, 10, 12, -12, 99, 100, 2**53 - 1, 0.5, -0.25, 2.75, 1e-7, -3.5e-9, 0.1, 99.9]
SPELLINGS = [{}, {"separators": (",", ":"), "ensure_ascii": False}, {"indent": 2}]


def ask(questions):
    lines = "".join(json.dumps({"texts": [], "walks": 0} | question) + "\n" for question in questions)
    output = subprocess.run([BUILD / "grammar_driver"], input=lines.encode(), capture_output=True, check=True)
    answers = [json.loads(line) for line in output.stdout.decode().split("\n")[:-1]]
    assert len(answers) == len(questions)
    return answers


def some(rng, **keywords):
    return {name: value for name, value in keywords.items() if rng.random() < 0.35}


def random_object_schema(rng, depth):
    names = [name for name in NAMES if rng.random() < 0.35]
    return {
        "type": "object",
        "properties": {name: random_schema(rng, depth + 1) for name in names},
        "required": [name for name in names if rng.random() < 0.5],
    } | some(
        rng,
        additionalProperties=rng.choice([False, False, random_schema(rng, depth + 2)]),
        minProperties=rng.randint(0, 1),
        maxProperties=rng.randint(1, 4),
        propertyNames={"maxLength": rng.randint(1, 5)},
    )


def random_schema(rng, depth=0):
    kind = rng.randrange(6 if depth > 2 else 14)
    low, high = sorted(rng.sample(NUMBERS, 2))
    least, most = rng.randint(0, 3), rng.randint(2, 6)
    if kind < 2:
        return {"type": "string"} | some(rng, minLength=least, maxLength=most, pattern=rng.choice(PATTERNS))
    if kind < 4:
        lower, upper = (
            rng.choice(["minimum", "exclusiveMinimum"]),
            rng.choice(["maximum", "exclusiveMaximum"]),
        )
        schema = {"type": rng.choice(["integer", "number", ["integer", "null"]])}
        bounds = {name: value for name, value in [(lower, low), (upper, high)] if rng.random() < 0.7}
        return schema | bounds | (some(rng, multipleOf=most) if schema["type"] == "integer" else {})
    if kind == 4:
        values = rng.sample([*STRINGS, *NUMBERS, None, True, [1, "a"], {"b": []}], 4)
        return rng.choice([{"enum": values}, {"const": values[0]}]) | some(rng, minLength=1, minimum=0)
    if kind == 5:
        references = [{"$ref": "#"}, {"$ref": "#/$defs/shared"}]
        return rng.choice([{}, {"type": ["boolean", "null"]}, *(references if depth > 0 else [])])
    if kind < 8:
        prefix = [random_schema(rng, depth + 2) for _ in range(rng.randint(1, 2))]
        items = {"type": "array", "items": random_schema(rng, depth + 1)}
        return items | some(rng, prefixItems=prefix, minItems=least, maxItems=most)
    if kind == 8:
        return {rng.choice(["anyOf", "anyOf", "oneOf"]): [random_schema(rng, depth + 1) for _ in range(2)]}
    if kind == 9:
        return {"allOf": [random_schema(rng, depth + 1), some(rng, maxLength=most, maximum=high, minItems=1)]}
    return random_object_schema(rng, depth)


def random_value(rng, schema, root, depth=0):
    """A value that is often valid, with its members in the schema's order."""
    if depth > 8 or isinstance(schema, bool) or rng.random() < 0.03:
        return rng.choice([*STRINGS, *NUMBERS, None, False, [], {}])
    if "$ref" in schema:
        return random_value(rng, root if schema["$ref"] == "#" else root["$defs"]["shared"], root, depth + 1)
    if options := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf", [])[:1]:
        return random_value(rng, rng.choice(options), root, depth + 1)
    if "enum" in schema or "const" in schema:
        return rng.choice(schema.get("enum", [schema.get("const")]))
    if schema.get("type") == "array":
        schemas = [*schema.get("prefixItems", []), *[schema["items"]] * 5][: rng.randint(0, 4)]
        return [random_value(rng, item, root, depth + 2) for item in schemas]
    if schema.get("type") == "object":
        members = {
            name: member
            for name, member in schema["properties"].items()
            if name in schema["required"] or rng.random() < 0.5
        }
        members |= some(rng, z=schema.get("additionalProperties", {}))
        return {name: random_value(rng, member, root, depth + 2) for name, member in members.items()}
    return rng.choice(
        {"string": STRINGS, "integer": NUMBERS, "number": NUMBERS}.get(
            str(schema.get("type")), [None, True, 3]
        )
    )


def is_ordered(value, schemas):
    """Where alternatives overlap, a value made for one may be valid only under another, in another order."""
    if isinstance(value, list):
        return all(is_ordered(item, schemas) for item in value)
    if not isinstance(value, dict):
        return True
    orders = [sorted(value, key=lambda name: name not in names) for names in schemas]
    return all(order == list(value) for order in orders) and is_ordered(list(value.values()), schemas)


def declared_names(schema):
    if isinstance(schema, dict):
        own = [list(schema["properties"])] if "properties" in schema else []
        return own + declared_names(list(schema.values()))
    return [names for part in schema for names in declared_names(part)] if isinstance(schema, list) else []


@pytest.mark.parametrize("seed", range(4))
def test_random_schemas(seed):
    rng = random.Random(seed)
    schemas = [random_schema(rng) | {"$defs": {"shared": random_object_schema(rng, 1)}} for _ in range(150)]
    values = [[random_value(rng, schema, schema) for _ in range(30)] for schema in schemas]
    texts = [[json.dumps(value, **rng.choice(SPELLINGS)) for value in row] for row in values]
    answers = ask([{"schema": s, "texts": t, "walks": 10} for s, t in zip(schemas, texts, strict=True)])
    valid = invalid = walks = 0
    for schema, row, answer in zip(schemas, texts, answers, strict=True):
        if re.search("might match both|leads back to itself", answer.get("error", "")):
            continue
        validator = Draft202012Validator(schema)
        expected = [validator.is_valid(json.loads(text)) for text in row]
        if "error" in answer:
            assert "no output can satisfy" in answer["error"] and not any(expected), (schema, answer)
            continue
        has_alternatives = re.search("anyOf|oneOf", json.dumps(schema))
        for text, verdict, wanted in zip(row, answer["verdicts"], expected, strict=True):
            if verdict or not has_alternatives or is_ordered(json.loads(text), declared_names(schema)):
                assert verdict == wanted, (schema, text)
        for text in answer["walks"]:
            assert validator.is_valid(json.loads(text)), (schema, text)
        valid, invalid = valid + sum(expected), invalid + expected.count(False)
        walks += len(answer["walks"])
    assert min(valid, invalid, walks) > 800


def test_number_bounds():
    rng = random.Random(0)
    bounds = [*NUMBERS, 1e20, -2.5e30, 1e300, 1e-300, 0.3, 19.09, -(2**63), 2**63 - 1, 999, 0.001]
    questions = []
    for bound in bounds:
        near = [
            bound,
            math.nextafter(bound, math.inf),
            math.nextafter(bound, -math.inf),
            bound + 1,
            bound - 1,
        ]
        near += [bound * rng.uniform(-3, 3) for _ in range(10)] + [bound * 10, bound / 10, 0, 0.0, -0.0]
        for keyword in ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"]:
            texts = [json.dumps(value) for value in near if abs(value) > 1e-320 or value == 0]
            questions.append({"schema": {"type": "number", keyword: bound}, "texts": texts, "walks": 20})
    for question, answer in zip(questions, ask(questions), strict=True):
        validator = Draft202012Validator(question["schema"])
        for text, verdict in zip(question["texts"], answer["verdicts"], strict=True):
            # Beyond 2^53, the shortest digits of a double are not its value.
            if verdict or abs(json.loads(text)) < 2**53:
                assert verdict == validator.is_valid(json.loads(text)), (question["schema"], text)
        assert all(validator.is_valid(json.loads(text)) for text in answer["walks"]), (question, answer)


def random_pattern(rng, depth=0):
    atoms = ["a", "b", "é", ".", "[ab]", "[^a]", r"\d", r"\W", r"[^\s1]", r"\.", r"\u0061", "[a-]"]
    terms = []
    for _ in range(rng.randint(1, 3)):
        nested = depth < 2 and rng.random() < 0.3
        atom = f"(?:{random_pattern(rng, depth + 1)})" if nested else rng.choice(atoms)
        terms.append(
            atom + rng.choice(["", "", "?", "{2}", "{0,2}", *([] if nested else ["*", "+?", "{1,}"])])
        )
    return "".join(terms) + (f"|{random_pattern(rng, depth + 1)}" if rng.random() < 0.2 else "")


def test_random_patterns():
    rng = random.Random(0)
    texts = ["".join(rng.choices("aab1é .", k=rng.randint(0, 4))) for _ in range(150)]
    patterns = [random_pattern(rng) for _ in range(200)]
    answers = ask([{"regex": pattern, "texts": texts, "walks": 3} for pattern in patterns])
    assert sum("error" in answer for answer in answers) <= 2
    for pattern, answer in zip(patterns, answers, strict=True):
        if "too complex" in answer.get("error", ""):
            continue
        assert answer["verdicts"] == [bool(re.fullmatch(pattern, text)) for text in texts], pattern
        assert all(re.fullmatch(pattern, text) for text in answer["walks"]), pattern


FORMATS = {
    "date": (
        datetime.date.fromisoformat,
        ["2024-02-29", "2000-02-29"],
        ["2023-02-29", "1900-02-29", "2024-04-31"],
    ),
    "time": (datetime.time.fromisoformat, ["23:59:59Z", "01:02:03.5+05:30"], ["24:00:00Z"]),
    "date-time": (datetime.datetime.fromisoformat, ["2024-12-31T00:00:00Z"], ["2024-12-31"]),
    "ipv4": (ipaddress.IPv4Address, ["10.0.0.255"], ["256.0.0.1", "01.0.0.1"]),
    "ipv6": (ipaddress.IPv6Address, ["::", "::1", "fe80::1:2", "1:2:3:4:5:6:7:8"], ["1::2::3", "1:2"]),
    "uuid": (uuid.UUID, ["123e4567-e89b-12d3-a456-426614174000"], ["123e4567"]),
    "email": (lambda text: FormatChecker().check(text, "email"), ["a.b+c@example.com"], ["a..b@example.com"]),
    "uri": (
        re.compile("[^:]+:.+").fullmatch,
        ["https://example.com:80/a%20b?c=d#e", "urn:a:b"],
        ["a b", "/a"],
    ),
    "hostname": (re.compile("[a-zA-Z0-9.-]{1,253}").fullmatch, ["a-b.example"], ["-a", "a..b"]),
    "duration": (re.compile("P.*[YMDHSW]").fullmatch, ["P1Y2M3DT4H5M6S", "PT5M", "P2W"], ["P", "P1DT"]),
}


@pytest.mark.parametrize("name", FORMATS)
def test_formats(name):
    parse, good, bad = FORMATS[name]
    texts = [json.dumps(text) for text in good + bad]
    [answer] = ask([{"schema": {"type": "string", "format": name}, "texts": texts, "walks": 100}])
    assert answer["verdicts"] == [True] * len(good) + [False] * len(bad)
    assert answer["walks"]
    for text in answer["walks"]:
        assert parse(json.loads(text)) or name in ("email", "time")


class Size(enum.Enum):
    SMALL = "s"
    LARGE = "l"


class Cat(pydantic.BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = pydantic.Field(ge=1, le=9)


class Dog(pydantic.BaseModel):
    kind: Literal["dog"] = "dog"
    size: Size = Size.SMALL


class Owner(pydantic.BaseModel):
    name: str = pydantic.Field(min_length=1, max_length=8, description="What to call them")
    pet: Annotated[Cat | Dog, pydantic.Field(discriminator="kind")]
    place: tuple[float, float]
    scores: dict[str, int]
    price: decimal.Decimal
    born: datetime.date | None = None
    friends: list["Owner"] = []


def test_a_pydantic_model():
    owner = Owner(name="É", pet=Dog(), place=(1.5, -2), scores={"a": 1}, price=decimal.Decimal("1.50"))
    owner.friends = [owner.model_copy()]
    schema = Owner.model_json_schema()
    [answer] = ask([{"schema": schema, "texts": [owner.model_dump_json()], "walks": 200}])
    assert answer["verdicts"] == [True]
    assert len(answer["walks"]) > 20
    for text in answer["walks"]:
        Draft202012Validator(schema).validate(json.loads(text))
