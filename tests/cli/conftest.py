import shutil

import pytest


@pytest.fixture(scope="session")
def llama(goldens):
    return goldens / "llama"


@pytest.fixture
def copy_of(goldens, tmp_path):
    """Copies a golden model, for a test to spoil."""
    return lambda name: shutil.copytree(goldens / name, tmp_path / name)


@pytest.fixture
def model(copy_of):
    return copy_of("llama")


@pytest.fixture
def base_model(model):
    """A model without a chat template."""
    (model / "tokenizer_config.json").write_text('{"eos_token": "<|im_end|>"}')
    return model
