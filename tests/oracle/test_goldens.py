"""The committed goldens still match their oracles, and a wrong model does not match them."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file

from random_checkpoint.golden import transformers_logits
from random_checkpoint.mlx_layout import mlx_logits
from random_checkpoint.recipes import RECIPES
from random_checkpoint.writer import write_checkpoint

REFERENCE_BOUND = 1e-4
LOOSEST_BOUND = 5e-2


def worst_row_error(folder, oracle):
    golden = load_file(folder / "golden.safetensors")
    difference = oracle(folder, golden["tokens"])[golden["rows"]] - golden["logits"]
    return (np.linalg.norm(difference, axis=-1) / np.linalg.norm(golden["logits"], axis=-1)).max()


@pytest.mark.parametrize("name", RECIPES)
def test_golden_matches_its_oracle(goldens, name):
    oracle = mlx_logits if RECIPES[name].mlx else transformers_logits
    assert worst_row_error(goldens / name, oracle) < REFERENCE_BOUND


def test_both_oracles_agree_on_a_new_checkpoint(tmp_path):
    write_checkpoint(RECIPES["qwen3"], tmp_path, seed=1)
    assert worst_row_error(tmp_path, mlx_logits) < REFERENCE_BOUND


@pytest.mark.parametrize(
    ("name", "mistake", "least_error"),
    [
        ("llama", {"rope_scaling": None}, LOOSEST_BOUND),
        ("llama_linear", {"rope_scaling": None}, LOOSEST_BOUND),
        ("llama_linear", {"mlp_bias": False}, LOOSEST_BOUND),
        ("llama_yarn", {"rope_scaling": None}, LOOSEST_BOUND),
        ("mistral", {"sliding_window": 39}, LOOSEST_BOUND),
        ("mistral", {"sliding_window": 41}, LOOSEST_BOUND),
        ("qwen2", {"rope_theta": 1e4}, LOOSEST_BOUND),
        ("qwen3", {"rope_theta": 1e4}, LOOSEST_BOUND),
        ("qwen3", {"rms_norm_eps": 1e-6}, 10 * REFERENCE_BOUND),
        ("gpt2", {"scale_attn_weights": False}, LOOSEST_BOUND),
        ("gpt2", {"activation_function": "quick_gelu"}, 10 * REFERENCE_BOUND),
    ],
)
def test_wrong_model_fails(goldens, tmp_path, name, mistake, least_error):
    folder = shutil.copytree(goldens / name, tmp_path / name)
    config = folder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | mistake))
    assert worst_row_error(folder, transformers_logits) > least_error
