#!/usr/bin/env python3
"""Measures a server's processor time and memory on large requests, and on those that it must refuse.

Every request goes to a server of its own on loopback, under a cap on both. The model is a tiny one whose
attention has a window, so that whatever grows faster than the input is our own work.
"""

import argparse
import base64
import http.client
import json
import re
import resource
import struct
import subprocess
import time
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

TESTS = Path(__file__).resolve().parent.parent / "tests"
TINY = str(TESTS / "goldens" / "mistral")
CHAT = "/v1/chat/completions"
COMPLETIONS = "/v1/completions"
HELLO = [{"role": "user", "content": "Hello"}]
MOST_BYTES = 1_000_000_000
MOST_SECONDS = 60

Body = dict[str, Any]


@dataclass
class Request:
    path: str
    body: Body
    model: str = TINY
    flags: tuple[str, ...] = ("--context-size", "1000000")


def measure(treadle: str, request: Request) -> tuple[float, float, int, bytes]:
    """Processor seconds, the rise of resident megabytes to their peak, the status and the answer."""
    command = [treadle, "serve", "--port", "0", "--threads", "1", "--model", request.model, *request.flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            assert server.stdout is not None
            connection = http.client.HTTPConnection(server.stdout.readline().split("//")[1].strip())
            resource.prlimit(server.pid, resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
            resource.prlimit(server.pid, resource.RLIMIT_CPU, (MOST_SECONDS, MOST_SECONDS))
            process = Path(f"/proc/{server.pid}")
            clock = ~server.pid << 3 | 2  # what clock_getcpuclockid gives

            def peak() -> float:
                return int(re.findall(r"VmHWM:\s*(\d+)", (process / "status").read_text())[0]) * 1024 / 1e6

            (process / "clear_refs").write_text("5")  # resets the peak
            memory, start = peak(), time.clock_gettime(clock)
            connection.request("POST", request.path, json.dumps(request.body, separators=(",", ":")))
            response = connection.getresponse()
            answer = response.read()
            return time.clock_gettime(clock) - start, peak() - memory, response.status, answer
        finally:
            server.kill()


def chat(**fields: Any) -> Request:
    return Request(CHAT, {"messages": HELLO, "max_tokens": 16} | fields)


def conversation(count: int) -> Request:
    roles = ("user", "assistant")
    messages = [{"role": roles[i % 2], "content": f"Turn {i} of a long talk. " * 4} for i in range(count + 1)]
    return chat(messages=messages)


def calling(schemas: list[Body]) -> Request:
    functions = [{"name": f"tool_{i}", "strict": True, "parameters": one} for i, one in enumerate(schemas)]
    return chat(tools=[{"type": "function", "function": one} for one in functions], tool_choice="required")


def record(**properties: Body) -> Body:
    return {"type": "object", "properties": properties, "required": list(properties)}


def tools(count: int) -> Request:
    fields = {"path": {"type": "string"}, "day": {"type": "string", "format": "date"}}
    return calling([record(**fields, size={"type": "integer", "maximum": i}) for i in range(count)])


def enum(count: int) -> Request:
    return chat(json_schema={"enum": [f"{i * 2654435761 % 2**32:08x} item {i}" for i in range(count)]})


def long_reply(tokens: int) -> Request:
    sampling = {"temperature": 3, "seed": 0, "repetition_penalty": 1.1, "frequency_penalty": 0.01}
    return chat(max_tokens=tokens, ignore_eos=True, stream=True, stop=["never said"], **sampling)


def growth_cases(real_model: str) -> list[tuple[str, int, Callable[[int], Request]]]:
    def word(size: int) -> Request:
        return Request("/tokenize", {"prompt": ("theloomholdswarp" * size)[:size]}, real_model, ())

    return [
        ("bytes in one word", 100_000, word),
        ("messages", 200, conversation),
        ("strict tools", 50, tools),
        ("values in an enum", 1_000, enum),
        ("generated tokens", 10_000, long_reply),
    ]


def templated(source: str) -> Request:
    return Request(CHAT, {"messages": HELLO}, flags=("--chat-template", source))


def enormous_image() -> Request:
    def chunk(contents: bytes) -> bytes:
        return struct.pack(">I", len(contents) - 4) + contents + struct.pack(">I", zlib.crc32(contents))

    header = b"IHDR" + struct.pack(">IIBBBBB", 1_000_000, 1_000_000, 8, 2, 0, 0, 0)
    png = b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(b"IDAT" + zlib.compress(bytes(99))) + chunk(b"IEND")
    part = {
        "type": "image_url",
        "image_url": {"url": f"data:image/png;base64,{base64.b64encode(png).decode()}"},
    }
    body = {"messages": [{"role": "user", "content": [part]}]}
    return Request(CHAT, body, str(TESTS / "media_goldens" / "gemma3"), ())


def refusal_cases(real_model: str) -> dict[str, Callable[[], Request]]:
    loop = "{% for i in range(99999) %}"
    doubling = "{% set n = namespace(s='x') %}" + loop + "{% set n.s = n.s + n.s %}{% endfor %}"
    forks = [{"anyOf": [record(**{f"a{i}": {}}), record(**{f"b{i}": {}})]} for i in range(40)]
    costly = record(text={"type": "string", "pattern": "^[ab]*a[ab]{13}$"})
    return {
        "a template that loops": lambda: templated(3 * loop + 3 * "{% endfor %}"),
        "a template that recurses": lambda: templated("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}"),
        "a template that doubles a string": lambda: templated(doubling),
        "a schema with 2^40 alternatives": lambda: chat(json_schema={"allOf": forks}),
        "a pattern with 2^40 states": lambda: chat(regex="[ab]*a[ab]{40}"),
        "500 tools with a costly pattern each": lambda: calling(500 * [costly]),
        "a PNG of a million pixels square": enormous_image,
        "a body of 20 million objects": lambda: chat(messages=20_000_000 * [{}]),
        "a prompt of 60 MB": lambda: Request(COMPLETIONS, {"prompt": "loom" * 15_000_000}, real_model, ()),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--treadle", default="build/treadle")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="for a real tokenizer")
    parser.add_argument("--only", default="", help="a part of the names of the cases to run")
    arguments = parser.parse_args()

    for name, usual, make in growth_cases(arguments.model):
        for size in (usual, 10 * usual) if arguments.only in name else ():
            seconds, megabytes, status, answer = measure(arguments.treadle, make(size))
            assert status == 200, answer
            print(f"{size:,} {name}: {seconds:.3f} s, {megabytes:.1f} MB", flush=True)
    for name, build in refusal_cases(arguments.model).items():
        if arguments.only in name:
            seconds, megabytes, status, answer = measure(arguments.treadle, build())
            assert status == 400, f"{name} was not refused"
            print(
                f"{name}: {seconds:.3f} s, {megabytes:.1f} MB: {json.loads(answer)['error']['message']}",
                flush=True,
            )


if __name__ == "__main__":
    main()
