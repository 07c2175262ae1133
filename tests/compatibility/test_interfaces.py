"""Each file in pins/ lists facts about an interface, and all of them must still hold.

Additions pass as they are. TREADLE_PIN=1 appends their facts, and never removes one.
"""

import ast
import json
import os
import re
from pathlib import Path

import pytest
from header_facts import header_facts
from python_facts import python_facts

from serving import Server, user
from sounds import SPEECH_MODEL, write_voices
from tool_model import CHAT_TOOL, MESSAGES_TOOL, RESPONSES_TOOL, tool_model_flags

ROOT = Path(__file__).resolve().parents[2]
PINS = Path(__file__).parent / "pins"
HEADERS = ROOT / "include" / "treadle"

GREETING = {"messages": user("Hi")}
GENERATING = [
    ("/chat/completions", GREETING | {"tools": [CHAT_TOOL], "logprobs": True, "top_logprobs": 1}),
    ("/completions", {"prompt": "Hi", "logprobs": 0}),
    ("/responses", {"input": "Hi", "tools": [RESPONSES_TOOL]}),
    ("/messages", GREETING | {"tools": [MESSAGES_TOOL]}),
]
CALLS = [
    *(("POST", path, body | {"stream": stream}) for path, body in GENERATING for stream in (False, True)),
    ("GET", "/responses/ID", None),
    ("DELETE", "/responses/ID", None),
    ("POST", "/messages/count_tokens", GREETING),
    ("POST", "/apply-template", GREETING),
    ("POST", "/tokenize", {"prompt": "Hi"}),
    ("POST", "/detokenize", {"tokens": [5]}),
    *(("GET", path, None) for path in ("/tokenizer_info", "/models", "/models/speaker", "/health")),
    *(("GET", path, None) for path in ("/metrics", "/metrics?format=prometheus", "/cache/stats")),
    ("POST", "/audio/speech", {"model": "speaker", "input": "Hi", "max_new_tokens": 1, "seed": 0}),
    ("GET", "/audio/voices", None),
    *(("POST", path, {}) for path in ("/cache/reset", "/memory/reset-peak", "/unload")),
]


def hold(name, facts):
    path = PINS / f"{name}.txt"
    facts = dict.fromkeys(facts)
    pinned = dict.fromkeys(path.read_text().splitlines())
    if os.environ.get("TREADLE_PIN") == "1":
        path.write_text("".join(f"{fact}\n" for fact in pinned | facts))
    else:
        assert pinned
    assert [fact for fact in pinned if fact not in facts] == []


def flag_facts(command, usage):
    for declaration in re.findall(r"^  (-\S+(?: \S+)*?)(?=  | [A-Z][a-z]|$)", usage, re.MULTILINE):
        names = re.findall(r"(?:^|, )(-[\w-]+)", declaration)
        value = re.sub(r"^(-[\w-]+(, | |$))+", "", declaration)
        takes = " VALUE..." if value.endswith("...") else " VALUE" if value else ""
        yield from (f"{command} {name}{takes}" for name in names)


def test_commands_and_flags(cli):
    commands = re.findall(r"^  ([a-z-]+) ", cli.output("--help"), re.MULTILINE)
    usages = {command: cli.output(command, "--help") for command in commands}
    hold(
        "commands",
        [fact for command in commands for fact in (command, *flag_facts(command, usages[command]))],
    )


def fields(value, path=""):
    if isinstance(value, dict):
        for key, member in value.items():
            is_token = path.endswith(".logprobs.top_logprobs[]")
            yield from fields(member, f"{path}.{'TOKEN' if is_token else key}")
    elif isinstance(value, list):
        for element in value:
            yield from fields(element, f"{path}[]")
    elif value is not None:
        kind = {bool: "boolean", str: "string"}.get(type(value), "number")
        yield f"{path} = {value}" if path.endswith((".type", ".object")) else f"{path} {kind}"


def answer_facts(answer):
    kind = answer.headers["Content-Type"].partition(";")[0]
    yield f"{answer.status} {kind}"
    if kind == "application/json":
        yield from fields(answer.json)
    elif kind == "text/plain":
        yield from re.findall(r"^# TYPE (.*)", answer.data.decode(), re.MULTILINE)
    elif kind == "text/event-stream":
        for event in re.findall(r"^data: (\{.*)", answer.data.decode(), re.MULTILINE):
            yield from fields(json.loads(event), "event")


@pytest.mark.parametrize("prefix", ["", "/v1"])
def test_routes_and_the_fields_of_their_answers(treadle, tmp_path_factory, prefix):
    speaker = ("--model", SPEECH_MODEL, "--alias", "speaker")
    voices = ("--voices-dir", write_voices(tmp_path_factory.mktemp("voices"), ann=0.1))
    facts = []
    with Server(treadle, *tool_model_flags(tmp_path_factory.mktemp("model")), *speaker, *voices) as server:
        stored = server.ok("/responses", input="Hi")["id"]
        for method, path, body in CALLS:
            answer = server.send(method, prefix + path.replace("ID", stored), body)
            facts += [f"{method} {path}: {fact}" for fact in answer_facts(answer)]
    hold("routes", facts)


def test_the_c_interface():
    hold("c", header_facts((HEADERS / "c_api.h").read_text()))


def test_the_cpp_interface():
    headers = sorted(set(HEADERS.iterdir()) - {HEADERS / "c_api.h"})
    hold("cpp", [f"{path.name}: {fact}" for path in headers for fact in header_facts(path.read_text())])


def test_the_python_interface():
    facts = []
    for path in sorted((ROOT / "python" / "treadle").rglob("*.py")):
        module = ".".join(path.relative_to(ROOT / "python").with_suffix("").parts).removesuffix(".__init__")
        body = ast.parse(path.read_text()).body
        if "._" in module:  # Only its tables of keyword arguments show outside.
            body = [node for node in body if isinstance(node, ast.ClassDef) and node.name.endswith("Options")]
        facts += python_facts(module, body)
    hold("python", facts)


HEADER = """namespace treadle {
enum class Finish { stop, length };
struct Request {
  int max_tokens = 100;
  std::function<void(int)> watch = {};
  Reply run(int times = 1) const { return {}; }
};
}"""


@pytest.mark.parametrize(
    ("old", "new", "is_addition"),
    [
        ("length }", "length, error }", True),
        ("  Reply run", "  bool more = false;  // A comment.\n  void stop();\n  Reply run", True),
        ("return {};", "return go(times);", True),
        ("{ stop,", "{ error, stop,", False),
        ("  int max_tokens", "  bool first;\n  int max_tokens", False),
        ("= 100", "= 50", False),
        ("void(int)", "void(long)", False),
        ("int times = 1", "int times", False),
        ("  Reply run", " private:\n  Reply run", False),
    ],
)
def test_only_additions_keep_a_headers_facts(old, new, is_addition):
    assert (set(header_facts(HEADER)) <= set(header_facts(HEADER.replace(old, new)))) == is_addition
