"""Fixtures shared by the Python tests. Each gives a pathlib.Path."""

import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent


def hub_cache():
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    home = Path(os.environ.get("HF_HOME") or user_cache / "huggingface")
    cache = os.environ.get("HF_HUB_CACHE") or os.environ.get("HUGGINGFACE_HUB_CACHE") or home / "hub"
    return Path(cache).expanduser()


def fetch(treadle, model_id):
    """The model's folder in the Hugging Face cache, which `treadle info` fills."""
    result = subprocess.run([treadle, "info", "--model", model_id], capture_output=True, text=True)
    repository = hub_cache() / f"models--{model_id.replace('/', '--')}"
    reference = repository / "refs" / "main"
    if result.returncode == 0:
        return repository / "snapshots" / reference.read_text()
    problem = f"{model_id} is not available: {result.stderr.strip()}"
    # Only a failed download excuses a test; a model that is there and does not load is a fault.
    if os.environ.get("TREADLE_REQUIRE_REAL_MODELS") == "1" or "cannot download" not in result.stderr:
        pytest.fail(problem, pytrace=False)
    pytest.skip(problem)


@pytest.fixture(scope="session")
def treadle():
    program = ROOT / (os.environ.get("TREADLE_BUILD") or "build") / "treadle"
    if not program.is_file():
        pytest.fail(f"{program} is not built; run scripts/test.sh", pytrace=False)
    return program


@pytest.fixture(scope="session")
def goldens():
    return ROOT / "tests" / "goldens"


@pytest.fixture(scope="session")
def real_model(treadle):
    return fetch(treadle, "HuggingFaceTB/SmolLM2-135M-Instruct")


@pytest.fixture(scope="session")
def real_gpt2(treadle):
    return fetch(treadle, "openai-community/gpt2")
