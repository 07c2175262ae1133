import pytest

from check_includes import violations


def check(root, name, line):
    path = root / name
    path.parent.mkdir(parents=True)
    path.write_text(f"#pragma once\n{line}\n")
    return list(violations(root))


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("src/core/a.h", '#include "treadle/error.h"'),
        ("src/core/a.h", "#include <fmt/core.h>"),
        ("src/core/a.h", '// #include "cli/a.h"'),
        ("src/backend/cuda/a.cu", '#include "backend/ops.h"'),
        ("src/server/a.cpp", '#include "api/chat.h"'),
    ],
)
def test_allows(tmp_path, name, line):
    assert check(tmp_path, name, line) == []


@pytest.mark.parametrize(
    ("name", "line", "reason"),
    [
        ("src/core/a.h", '#include "text/a.h"', "src/core/a.h:2: cannot include text/a.h"),
        ("src/backend/cuda/a.cu", "#  include <engine/a.h>", "engine comes after backend"),
        ("include/treadle/a.h", '#include "core/json.h"', "core comes after treadle"),
        ("src/core/a.h", '#include "../text/a.h"', "name the header from src/"),
        ("src/server/a.cpp", '#include "engine/a.h"', "through api"),
        ("src/extra/a.h", "", "has no place"),
    ],
)
def test_rejects(tmp_path, name, line, reason):
    (violation,) = check(tmp_path, name, line)
    assert reason in violation
