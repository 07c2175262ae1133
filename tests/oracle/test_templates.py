"""Compares Jinja and chat rendering with transformers, live.

TREADLE_BUILD names the build folder, and TREADLE_TEMPLATES a folder of published *.jinja templates.
"""

import json
import os
import subprocess
from pathlib import Path

import pytest
from chat_cases import CONVERSATIONS, WEATHER, assistant, one_call, parts, system, user
from tokenizers import Tokenizer, models
from transformers import PreTrainedTokenizerFast
from transformers.utils.chat_template_utils import _compile_jinja_template

HERE = Path(__file__).parent
BUILD = HERE.parents[1] / (os.environ.get("TREADLE_BUILD") or "build")
PUBLISHED = (
    sorted(Path(os.environ["TREADLE_TEMPLATES"]).glob("*.jinja")) if "TREADLE_TEMPLATES" in os.environ else []
)
SNIPPETS = [
    line for line in (HERE / "jinja_cases.txt").read_text().split("\n") if line and not line.startswith("# ")
]
VARIABLES = {
    "n": 5,
    "s": "Héllo wörld",
    "l": [3, 1, 2],
    "d": {"b": 2, "a": 3, "C": 1},
    "people": [
        {"name": "Cy", "age": 30, "pet": {"kind": "cat"}},
        {"name": "bo", "age": 25, "pet": None},
        {"name": "Al", "age": 30},
    ],
}

each_published = pytest.mark.parametrize("path", PUBLISHED, ids=lambda path: path.stem)


@pytest.fixture(scope="module")
def driver():
    with subprocess.Popen(
        [BUILD / "template_driver"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:

        def ask(**request):
            process.stdin.write(json.dumps(request, default=str).encode() + b"\n")
            process.stdin.flush()
            return json.loads(process.stdout.readline())

        yield ask


@pytest.fixture(scope="module")
def tokenizer():
    return PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer(models.BPE()), bos_token="<s>", eos_token="</s>"
    )


@pytest.fixture(scope="module")
def ours(driver, tokenizer, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tokenizer")
    tokenizer.save_pretrained(folder)
    return lambda source, **case: driver(
        template=source, folder=folder, **{"add_generation_prompt": True, **case}
    )


def or_none(render):
    try:
        return render()
    except Exception:
        return None


@pytest.fixture(scope="module")
def theirs(tokenizer):
    def render(source, messages, variables=None, **options):
        options = {"add_generation_prompt": True, **options, **(variables or {})}
        return or_none(
            lambda: tokenizer.apply_chat_template(messages, chat_template=source, tokenize=False, **options)
        )

    return render


@pytest.mark.parametrize("snippet", SNIPPETS, ids=lambda snippet: snippet[:50])
def test_language(driver, snippet):
    source = snippet.replace("⏎", "\n")
    reply = driver(template=source, variables=VARIABLES)
    assert reply.get("text") == or_none(lambda: _compile_jinja_template(source).render(VARIABLES)), reply


def with_parts(messages, roles):
    return [{**m, "content": parts(m["content"])} if m["role"] in roles else m for m in messages]


def with_text_arguments(messages):
    messages = json.loads(json.dumps(messages))
    for message in messages:
        for call in message.get("tool_calls", []):
            call["function"]["arguments"] = json.dumps(call["function"]["arguments"], ensure_ascii=False)
    return messages


def in_readable_shape(theirs, source, messages):
    """Unchanged, except for the few templates that lose plain text or cannot take an object as arguments."""
    chat = [system("Zq system"), user("Zq user"), assistant("Zq assistant"), user("Next")]
    plain = theirs(source, chat) or ""
    listed = theirs(source, with_parts(chat, {"system", "user", "assistant"})) or ""
    lost = {m["role"] for m in chat if m["content"] not in plain and m["content"] in listed}
    messages = with_parts(messages, lost | {"tool"} if "user" in lost else lost)

    def shows_arguments(exchange):
        return "Zq" in (theirs(source, exchange, tools=[WEATHER]) or "")

    exchange = one_call({"city": "Zq"})
    if not shows_arguments(exchange) and shows_arguments(with_text_arguments(exchange)):
        return with_text_arguments(messages)
    return messages


# Here the switch for reasoning has another name, to which Treadle passes it on.
OTHER_SWITCH = {("thinking_off", "ik--Cohere2MoE")}


def needs_repair(case, text):
    """Whether transformers refuses the request, loses part of it or moves a late system message."""
    if text is None:
        return True
    messages = case["messages"]
    calls = [call for m in messages for call in m.get("tool_calls", [])]
    words = [tool["function"]["description"][:5] for tool in case.get("tools", [])]
    words += [m["content"].split("</think>")[-1].strip()[:6] for m in messages]
    words += [m.get("reasoning") or m.get("reasoning_content", "").strip() for m in messages]
    words += ["Köln" for call in calls if "stops" in call["function"]["arguments"]]
    if "'Paris'" in str(calls) and text.count("Paris") < 2:
        return True
    if calls and ("<|tool_calls_section_begin|>" in text or text.count("<|im_start|>assistant\n<|im_end|>")):
        return True  # Kimi's ids must hold the tool's name, and others leave the turn empty.
    has_moved = "Now rhyme." in text and text.index("Now rhyme.") < text.find("§One")
    return has_moved or any(word not in text for word in words)


@each_published
def test_published_template(ours, theirs, path):
    source = path.read_text()
    for name, case in CONVERSATIONS.items():
        reply = ours(source, **case)
        messages = in_readable_shape(theirs, source, case["messages"])
        expected = theirs(source, **{**case, "messages": messages})
        if not needs_repair(case, expected) and (name, path.stem) not in OTHER_SWITCH:
            assert reply.get("text") == expected, (name, reply.get("error"))


@each_published
def test_marks_cover_user_and_tool_text_only(ours, theirs, path):
    for name, case in CONVERSATIONS.items():
        if name == "system" and theirs(path.read_text(), **case) is None:
            continue  # The system message becomes part of the user's.
        reply = ours(path.read_text(), **case)
        text = reply.get("text", "").encode()
        marked = b"".join(text[begin:end] for begin, end in reply.get("marked", []))
        assert marked.count("§".encode()) == text.count("§".encode()), name
        assert not any(word in marked for word in (b"<|", b"<s>", b"</s>", b"user", b"Two", b"Be kind")), name


@each_published
def test_client_shapes_render_like_plain_ones(ours, path):
    def render(messages):
        return ours(path.read_text(), messages=messages, tools=[WEATHER]).get("text")

    plain = render(one_call({"city": "Zq"}))
    if plain is None:
        pytest.skip("the template refuses tool calls")
    for messages in (
        one_call('{"city": "Zq"}', content=None),
        with_parts(one_call({"city": "Zq"}), {"user", "tool"}),
    ):
        text = render(messages)
        assert text is not None
        for word in ("Zq", "§Paris", "§clear"):
            assert word in text or word not in plain, word
        for rubbish in ("None", "'type'", '"text"', '\\"city'):
            assert rubbish not in text or rubbish in plain, rubbish
    assert render(one_call('{"city": "cut')) is not None


FOLDERS = {
    "string": {
        "tokenizer_config.json": {"chat_template": "a{{ bos_token }}{{ pad_token }}", "bos_token": "<s>"}
    },
    "file_first": {"tokenizer_config.json": {"chat_template": "a"}, "chat_template.jinja": "b\r\nc\r\n"},
    "named": {
        "tokenizer_config.json": {
            "chat_template": [{"name": "tool_use", "template": "t"}, {"name": "default", "template": "d"}]
        }
    },
    "named_files": {"chat_template.jinja": "d", "additional_chat_templates/tool_use.jinja": "t"},
    "token_objects": {
        "tokenizer_config.json": {
            "eos_token": {"__type": "AddedToken", "content": "<e>"},
            "extra_special_tokens": {"image_token": "<i>"},
            "add_bos_token": True,
        },
        "chat_template.jinja": "{{ eos_token }}{{ image_token }}{{ add_bos_token }}",
    },
    "token_map": {
        "tokenizer_config.json": {"bos_token": "<a>", "eos_token": "<e>"},
        "special_tokens_map.json": {"bos_token": {"content": "<b>"}},
        "chat_template.jinja": "{{ bos_token }}{{ eos_token }}",
    },
    "stale_token_map": {
        "tokenizer_config.json": {"bos_token": "<a>", "added_tokens_decoder": {}},
        "special_tokens_map.json": {"bos_token": "<b>"},
        "chat_template.jinja": "{{ bos_token }}",
    },
}


@pytest.mark.parametrize("files", FOLDERS.values(), ids=FOLDERS)
@pytest.mark.parametrize("tools", [None, [WEATHER]], ids=["chat", "tools"])
def test_folder(driver, tmp_path, files, tools):
    Tokenizer(models.BPE()).save(str(tmp_path / "tokenizer.json"))
    for name, contents in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(contents if isinstance(contents, str) else json.dumps(contents))
    messages = [user("Hi")]
    loaded = PreTrainedTokenizerFast.from_pretrained(tmp_path)
    expected = loaded.apply_chat_template(messages, tools=tools, tokenize=False)
    assert driver(folder=tmp_path, messages=messages, tools=tools)["text"] == expected
