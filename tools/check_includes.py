#!/usr/bin/env python3
"""Checks that each folder includes only itself and the folders before it."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ORDER = (
    "treadle",  # the public headers, in include/
    "core",
    "checkpoint",
    "text",
    "media",
    "backend",
    "step",
    "layers",
    "models",
    "engine",
    "api",
    "library",
    "server",
    "cli",
)
SOURCE_SUFFIXES = {".h", ".cpp", ".cuh", ".cu", ".inc"}
INCLUDE = re.compile(r'\s*#\s*include\s*[<"]([^>"]+)[>"]')
# The server translates protocols, and reaches models only through the API.
HIDDEN_FROM = {"server": {"checkpoint", "backend", "step", "layers", "models", "engine"}}


def objection(folder: str, header: str) -> str | None:
    target = header.partition("/")[0]
    if ".." in header.split("/"):
        return "name the header from src/ or include/"
    if target not in ORDER or "/" not in header:
        return None
    if ORDER.index(target) > ORDER.index(folder):
        return f"{target} comes after {folder}"
    if target in HIDDEN_FROM.get(folder, ()):
        return f"{folder} must reach {target} through api"
    return None


def violations(root: Path) -> Iterator[str]:
    for path in sorted([*root.glob("include/**/*"), *root.glob("src/**/*")]):
        if path.suffix not in SOURCE_SUFFIXES:
            continue
        name = path.relative_to(root)
        folder = name.parts[1]
        if folder not in ORDER:
            yield f"{name}: its folder has no place in tools/check_includes.py"
            continue
        for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), start=1):
            if (include := INCLUDE.match(line)) and (reason := objection(folder, include[1])):
                yield f"{name}:{number}: cannot include {include[1]}: {reason}"


if __name__ == "__main__":
    sys.exit("\n".join(violations(Path(__file__).resolve().parent.parent)) or None)
