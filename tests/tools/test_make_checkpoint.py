"""Writing needs PyTorch, so only what the tool offers is checked here."""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def test_every_model_type_can_be_asked_for(tmp_path):
    result = subprocess.run(
        [sys.executable, ROOT / "tools/make_checkpoint.py", "unknown", tmp_path],
        capture_output=True,
        text=True,
    )
    offered = set(re.findall(r"[\w-]+", result.stderr.partition("choose from")[2]))
    registered = re.findall(r'^ +\{"(\w+)", "', (ROOT / "src/models/registry.cpp").read_text(), re.MULTILINE)
    assert "fish_omni" in registered
    assert {name.removesuffix("_text") for name in registered} - offered == set()
