"""Files as editors save them, under names with spaces and accents, give what clean ones give."""

import json
import os
import shutil
import subprocess

import pytest

from media_files import png
from mock_hub import mock_hub
from model_files import write_adapter
from serving import Server
from sounds import SPEECH_MODEL, tone

SAMPLED = ("--temp", 1, "--seed", 5, "--ignore-eos", "-m", 12, "--threads", 1)
LINES = "Why is the café blue?\nSay it twice.\n"
SCHEMA = {"type": "object", "properties": {"café": {"enum": ["thé"]}}, "additionalProperties": False}
FORMS = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "no-final-newline": lambda text: text.rstrip("\n").encode(),
    "blank-lines": lambda text: (text + "\n\n").encode(),
}


@pytest.fixture(params=FORMS)
def form(request):
    return FORMS[request.param]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "Mes données").mkdir()
    return tmp_path / "Mes données"


def saved(path, data):
    path.write_bytes(data)
    return path


def test_a_prompt(cli, llama, form):
    typed = cli.reply(llama, "-p", LINES.rstrip(), *SAMPLED)
    assert cli.reply(llama, "-p", "-", *SAMPLED, stdin=form(LINES)) == typed


def test_a_text_to_continue_keeps_its_last_line_break(cli, llama):
    flags = ("--ignore-chat-template", *SAMPLED)
    piped = cli.reply(llama, "-p", "-", *flags, stdin=FORMS["crlf"](LINES))
    assert piped == cli.reply(llama, "-p", LINES, *flags) != cli.reply(llama, "-p", LINES.rstrip(), *flags)


def test_the_messages_of_a_chat(cli, llama, form):
    command = ("chat", "--model", llama, "--temp", 1, "--seed", 5, "-m", 8)
    assert cli.output(*command, stdin=form("r\n" + LINES)) == cli.output(*command, stdin=LINES)


def test_a_chat_skips_a_line_of_spaces_and_names_a_line_in_another_encoding(cli, llama):
    assert "standard input: line 3 is not UTF-8" in cli.error(
        "chat", "--model", llama, stdin=b"r\n \t\ncaf\xe9\n"
    )


def test_a_schema(cli, llama, folder, form):
    text = json.dumps(SCHEMA | {"required": ["café"]}, indent=2, ensure_ascii=False) + "\n"
    reply = cli.reply(llama, "--json-schema", saved(folder / "un schéma.json", form(text)))
    assert json.loads(reply) == {"café": "thé"}


def test_a_misspelt_property_is_named(cli, llama):
    inner = SCHEMA | {"required": ["cafe"]}
    schema = json.dumps({"type": "object", "properties": {"order": inner}, "required": ["order"]})
    message = cli.error("generate", "--model", llama, "--json-schema", schema)
    assert "schema.properties.order.required" in message and '"cafe"' in message


def test_a_template(cli, llama, folder, form):
    text = "Q:\n{{ messages[0].content }}\né{# Blank lines would be the template's own. -#}\n"
    reply = cli.reply(llama, "--chat-template", saved(folder / "un modèle.jinja", form(text)), *SAMPLED)
    assert reply == cli.reply(llama, "--ignore-chat-template", "-p", "Q:\nhello\né", *SAMPLED)


def test_the_configs_of_a_model_and_an_adapter(cli, llama, folder, form):
    model = shutil.copytree(llama, folder / "un modèle")
    flags = ("--adapter-path", write_adapter(folder / "à côté"), *SAMPLED)
    clean = cli.reply(llama, *flags)
    for path in folder.glob("*/*.json"):
        path.write_bytes(form(json.dumps(json.loads(path.read_text()), indent=2, ensure_ascii=False) + "\n"))
    assert cli.reply(model, *flags) == clean


def test_a_transcript_and_a_text_to_say(cli, folder, form):
    def sound(*flags):
        command = cli.command("speak", "--model", SPEECH_MODEL, "--seed", 1, "-m", 3, "--threads", 1, *flags)
        return subprocess.run(command, capture_output=True, check=True).stdout

    clip = saved(folder / "Zoé A.wav", tone(0.1))
    text = saved(folder / "Zoé A.txt", form(LINES))
    typed = sound("--ref-audio", clip, "--ref-text", LINES.rstrip(), "--text", LINES.rstrip())
    assert sound("--voices-dir", folder, "--voice", "Zoé A", "--text-file", text) == typed


def test_the_hubs_token(cli, llama, folder, form):
    saved(folder / "token", form("hf_loom\n"))
    with mock_hub(llama) as hub:
        cli.output("info", "--model", "owner/name", env=hub.environment(folder))
    assert set(hub.authorisations) == {"Bearer hf_loom"}


def test_a_key_and_settings_that_a_shell_has_read_from_a_windows_file(treadle, llama):
    env = {"TREADLE_MODEL": f"{llama}\r", "TREADLE_THREADS": "1\r"}
    with Server(treadle, "--api-key", "\ufeffsecret\r", env=env) as server:
        assert server.get("/v1/models", {"x-api-key": "secret"}).status == 200
        assert server.get("/v1/models", {"x-api-key": "other"}).status == 401


def test_every_output_and_attachment_may_have_such_a_name(cli, goldens, folder):
    source = goldens.parent / "media_goldens" / "qwen3_5"
    model = cli.convert(source, folder / "copié ici")
    image = saved(folder / "l'été 1.png", png())
    flags = ("--image", image, "--cache-dir", folder / "mémoire vive", *SAMPLED)
    assert cli.reply(model, *flags) == cli.reply(source, "--image", image, *SAMPLED)
    assert os.listdir(folder / "mémoire vive")
    cache = ("--prompt-cache-file", folder / "début gardé")
    cli.output("cache-prompt", "--model", model, "-p", LINES, *cache)
    assert "Cached: " in cli.output("generate", *cache, *SAMPLED)
