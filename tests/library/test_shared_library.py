"""What libtreadle.so exports, and the examples that are built on it."""

import re
import subprocess
from pathlib import Path

import pytest

HEADERS = Path(__file__).resolve().parents[2] / "include" / "treadle"


def output(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_the_library_exports_the_public_api_and_nothing_else(treadle):
    listing = output("nm", "--dynamic", "--defined-only", "--demangle", treadle.parent / "libtreadle.so")
    symbols = set(re.findall(r"^\w+ [^A] ([^(\[@]+)", listing, re.MULTILINE))
    in_c = set(re.findall(r"TREADLE_API [^(]*\b(\w+)\(", (HEADERS / "c_api.h").read_text()))
    assert {symbol for symbol in symbols if not symbol.startswith("treadle::")} == in_c
    declared = set(re.findall(r"\w+", "".join(header.read_text() for header in HEADERS.iterdir())))
    assert [symbol for symbol in symbols if not set(re.findall(r"\w+", symbol)) <= declared] == []
    assert "treadle::Model::load" in symbols and not any("State::" in symbol for symbol in symbols)


@pytest.mark.parametrize(("example", "tokens"), [("stream", 40), ("batch", 20)])
def test_an_example_continues_a_text(cli, treadle, goldens, example, tokens):
    expected = cli.reply(goldens / "llama", "--prompt", "The loom", "--ignore-chat-template", "-m", tokens)
    text = subprocess.check_output([treadle.parent / f"example_{example}", goldens / "llama", "The loom"])
    assert text.decode().startswith(expected + "\n")


def test_the_chat_example_reuses_its_cache(treadle, goldens):
    text = output(treadle.parent / "example_chat", goldens / "llama", "Hello", "Go on")
    first, second = map(int, re.findall(r"(\d+) of \d+ tokens cached", text))
    assert first == 0 < second
