"""These tests import the package from the build folder."""

import os
import sys
from pathlib import Path

import pytest

PACKAGES = Path(__file__).resolve().parents[2] / (os.environ.get("TREADLE_BUILD") or "build") / "python"
sys.path.insert(0, str(PACKAGES))


@pytest.fixture(scope="session")
def folder(goldens):
    return goldens / "llama"


@pytest.fixture
def loaded(folder):
    """A model and its tokenizer."""
    from treadle import load

    return load(folder, device="cpu", threads=1)


@pytest.fixture
def python_with_package(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(PACKAGES))
    return sys.executable
