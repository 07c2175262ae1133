"""`treadle models`, and completion in shells."""

import fcntl
import json
import re
import shutil
import subprocess

import pytest

COMMIT = "a" * 40


@pytest.fixture
def cache(llama, tmp_path, monkeypatch):
    """Holds a whole model, a part of one, and a data set."""
    folder = tmp_path / "hub"
    shutil.copytree(llama, folder / "models--owner--whole" / "snapshots" / COMMIT)
    (folder / "models--owner--whole/refs").mkdir()
    (folder / "models--owner--whole/refs/main").write_text(COMMIT)
    (folder / "models--part/blobs").mkdir(parents=True)
    (folder / "models--part/blobs/1.incomplete").write_bytes(bytes(5000))
    (folder / "datasets--owner--whole").mkdir()
    monkeypatch.setenv("HF_HUB_CACHE", str(folder))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    return folder


def listed(cli):
    return json.loads(cli.output("models", "list", "--json"))


def test_list_tells_whole_models_from_parts(cli, cache):
    whole, part = listed(cli)
    assert (whole["id"], whole["folder"]) == (
        "owner/whole",
        f"{cache}/models--owner--whole/snapshots/{COMMIT}",
    )
    assert part == {"id": "part", "bytes": 5000, "folder": None}
    assert re.fullmatch(
        rf"owner/whole +\S+ \w+\npart +\S+ \w+  incomplete\n.* in {cache}\n", cli.output("models")
    )
    shutil.rmtree(cache)
    assert cli.output("models", "list") == f"No models in {cache}\n"


def test_remove_takes_only_what_it_is_told_to(cli, cache, llama):
    (cache / "models--part/link").symlink_to(cache / "datasets--owner--whole")
    assert "did you mean owner/whole?" in cli.error("models", "remove", "part", "owner/whale")
    assert "is not in" in cli.error("models", "remove", llama)
    assert len(listed(cli)) == 2
    assert cli.output("models", "remove", "part").startswith("Removed part (")
    assert sorted(path.name for path in cache.iterdir()) == ["datasets--owner--whole", "models--owner--whole"]


def test_a_model_that_is_being_downloaded_stays(cli, cache):
    (cache / ".locks/models--part").mkdir(parents=True)
    with open(cache / ".locks/models--part/1.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert "is being downloaded" in cli.error("models", "remove", "part")
    cli.output("models", "remove", "part")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("models pul x", "did you mean pull?"),
        ("models pull", "give the hub id of a model to pull"),
        ("models pull ../x", "is not a hub id"),
        ("models pull owner/whole", "HF_HUB_OFFLINE is set"),
        ("models list x", "takes no argument 'x'"),
        ("models remove part --json", "--json has no effect"),
        ("completions", "name one shell"),
        ("completions csh", "name one shell"),
    ],
)
def test_a_mistake_is_named(cli, cache, words, message):
    assert message in cli.error(*words.split())


def candidates(cli, *words):
    return [line.split("\t")[0] for line in cli.output("--complete", *words).splitlines()]


def test_every_command_has_examples_and_completes_the_flags_of_its_help(cli):
    commands = candidates(cli, "")
    assert commands == re.findall(r"^  (\S+)", cli.output("--help"), re.MULTILINE)
    for command in commands:
        flags, examples = cli.output(command, "--help").split("\nExamples:\n")
        assert f"treadle {command}" in examples
        declarations = re.findall(r"^  (-[\w-]+(?:, -[\w-]+)*)", flags, re.MULTILINE)
        assert candidates(cli, command, "-") == [*re.findall(r"-[\w-]+", " ".join(declarations)), "--help"]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("help ser", "serve"),
        ("generate --device ", "auto cpu cuda reference"),
        ("generate --q-bits ", "2 3 4 5 6 8"),
        ("generate --verbose f", "false"),
        ("generate --max-tokens ", ""),
        ("generate --prompts-file ", ":paths"),
        ("serve --model ow", "owner/whole :paths"),
        ("models ", "list pull remove"),
        ("models remove ", "owner/whole part"),
        ("unravel ", ""),
    ],
)
def test_values_are_completed(cli, cache, line, expected):
    assert candidates(cli, *line.split(" ")) == expected.split()


@pytest.mark.parametrize(
    ("words", "expected"), [("chat --dev", "--device"), ("chat --device = c", "cpu cuda")]
)
def test_bash_completes(cli, treadle, words, expected):
    script = f"COMP_WORDS=(treadle {words}) COMP_CWORD={len(words.split())}"
    script += '; _treadle "$0"; echo "${COMPREPLY[@]}"'
    output = subprocess.check_output(
        ["bash", "-c", cli.output("completions", "bash") + script, treadle], text=True
    )
    assert output == expected + "\n"
