#!/usr/bin/env python3
"""Runs clang-tidy on every C++ file of a build, except those that have passed with the same inputs before."""

import argparse
import hashlib
import json
import os
import shlex
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PASSED = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "treadle", "clang-tidy")
# The flags are meant for GCC, whose warnings the build itself reports.
TIDY_ARGUMENTS = ("--quiet", "--extra-arg=-w")


@dataclass(frozen=True)
class Compilation:
    directory: str
    command: str

    def inputs(self) -> list[Path]:
        """The source file and the project's headers that it reads."""
        words = shlex.split(self.command)
        output = words.index("-o")
        del words[output : output + 2]
        rule = subprocess.run(
            [*words, "-MM", "-MG"], cwd=self.directory, capture_output=True, text=True
        ).stdout
        return [Path(self.directory, name) for name in shlex.split(rule.replace("\\\n", " "))[1:]]


def fingerprint(setup: bytes, source: str, compilations: list[Compilation]) -> str:
    """Leaves out the project's location, so that clones share their results."""
    digest = hashlib.sha256(setup)
    for compilation in compilations:
        digest.update(compilation.command.replace(str(ROOT), "").encode())
        for path in (Path(source), *compilation.inputs()):
            digest.update(path.read_bytes() if path.is_file() else b"absent")
    return digest.hexdigest()


def check(tidy: list[str], setup: bytes, source: str, compilations: list[Compilation]) -> bool:
    mark = PASSED / fingerprint(setup, source, compilations)
    if mark.exists():
        return True
    result = subprocess.run([*tidy, source], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if result.returncode != 0:
        print(result.stdout or f"{source}: clang-tidy ended with {result.returncode}", flush=True)
        return False
    mark.touch()
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="the clang-tidy to run")
    parser.add_argument("build", type=Path, help="a folder with compile_commands.json")
    parser.add_argument(
        "under", type=Path, nargs="*", default=[ROOT], help="check only these files or folders"
    )
    arguments = parser.parse_args()

    # A CPU kernel is compiled once for each instruction set. Only nvcc can read the .cu files.
    sources: dict[str, list[Compilation]] = defaultdict(list)
    for entry in json.loads((arguments.build / "compile_commands.json").read_text()):
        path = Path(entry["file"]).resolve()
        if path.suffix == ".cpp" and any(path.is_relative_to(place.resolve()) for place in arguments.under):
            sources[entry["file"]].append(Compilation(entry["directory"], entry["command"]))

    tidy = [arguments.program, "-p", str(arguments.build), *TIDY_ARGUMENTS]
    setup = subprocess.check_output([arguments.program, "--version"]) + Path(__file__).read_bytes()
    setup += b"".join(path.read_bytes() for path in (ROOT / ".clang-tidy", ROOT / "tests" / ".clang-tidy"))
    PASSED.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(partial(check, tidy, setup), sources.keys(), sources.values()))
    if not all(results):
        sys.exit(f"clang-tidy objects to {results.count(False)} of {len(results)} files")


if __name__ == "__main__":
    main()
