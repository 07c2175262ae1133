"""New diffusion checkpoints in both layouts, held to their oracles in every row of every step."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent


@pytest.mark.parametrize("family", ["diffusion_gemma", "llada2_moe", "nemotron_labs_diffusion"])
def test_whole_generations_match(treadle, tmp_path, family):
    environment = os.environ | {
        "PYTHONPATH": str(HERE.parent.parent / "tools"),
        "TREADLE_DIFFUSION_GOLDENS": str(tmp_path),
    }
    command = [sys.executable, HERE / "diffusion_folders.py", treadle, family, tmp_path]
    subprocess.run(command, env=environment, check=True)
    command = [
        treadle.parent / "test_api",
        "--gtest_filter=*DiffusionFamilies.Give*:*DiffusionFamilies.Match*",
    ]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
    assert result.stdout.count(" OK ]") == 2 * len(list(tmp_path.iterdir()))
