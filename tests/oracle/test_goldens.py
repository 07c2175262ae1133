"""The committed goldens still match their oracles, and a wrong model does not match them."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file

from random_checkpoint.golden import transformers_logits
from random_checkpoint.mlx_layout import mlx_logits
from random_checkpoint.recipes import QWEN_MROPE, RECIPES
from random_checkpoint.writer import write_checkpoint

REFERENCE_BOUND = 1e-4
FLOAT_BOUND = 2e-2
LOOSEST_BOUND = 5e-2
MINISTRAL_ROPE = RECIPES["ministral3"].config["rope_parameters"]


def oracle_of(name):
    return mlx_logits if RECIPES[name].judged_by_mlx else transformers_logits


def worst_row_error(folder, oracle):
    golden = load_file(folder / "golden.safetensors")
    difference = oracle(folder, golden["tokens"])[golden["rows"]] - golden["logits"]
    return (np.linalg.norm(difference, axis=-1) / np.linalg.norm(golden["logits"], axis=-1)).max()


@pytest.mark.parametrize("name", RECIPES)
def test_golden_matches_its_oracle(goldens, name):
    assert worst_row_error(goldens / name, oracle_of(name)) < REFERENCE_BOUND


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
        ("qwen3_moe", {"norm_topk_prob": False}, FLOAT_BOUND),
        ("qwen3_next", {"num_experts_per_tok": 1}, LOOSEST_BOUND),
        ("qwen3_5", {"rope_parameters": QWEN_MROPE | {"rope_theta": 1e7}}, FLOAT_BOUND),
        ("qwen3_5_moe", {"num_experts_per_tok": 3}, FLOAT_BOUND),
        ("gemma3", {"sliding_window": 41}, LOOSEST_BOUND),
        ("gemma3", {"rope_scaling": None}, LOOSEST_BOUND),
        ("gemma3", {"query_pre_attn_scalar": 32}, LOOSEST_BOUND),
        ("gemma4", {"sliding_window": 39}, LOOSEST_BOUND),
        ("gemma4", {"final_logit_softcapping": None}, LOOSEST_BOUND),
        ("gemma4_moe", {"top_k_experts": 1}, LOOSEST_BOUND),
        ("glm4_moe", {"topk_group": 4}, LOOSEST_BOUND),
        ("glm4_moe", {"routed_scaling_factor": 1.0}, LOOSEST_BOUND),
        ("gpt_oss", {"sliding_window": 41}, FLOAT_BOUND),
        ("gpt_oss", {"swiglu_limit": 100.0}, FLOAT_BOUND),
        ("lfm2", {"conv_bias": False}, LOOSEST_BOUND),
        ("apertus", {"rope_scaling": {"rope_type": "default"}}, LOOSEST_BOUND),
        ("smollm3", {"no_rope_layers": [1, 1]}, LOOSEST_BOUND),
        ("afmoe", {"mup_enabled": False}, LOOSEST_BOUND),
        ("afmoe", {"sliding_window": 41}, LOOSEST_BOUND),
        ("ministral3", {"rope_parameters": MINISTRAL_ROPE | {"llama_4_scaling_beta": 0.0}}, LOOSEST_BOUND),
        ("phi3", {"original_max_position_embeddings": 2048}, LOOSEST_BOUND),
        ("bailing_moe_linear", {"group_norm_size": 1}, LOOSEST_BOUND),
        ("bailing_moe_linear", {"topk_group": 4}, LOOSEST_BOUND),
    ],
)
def test_wrong_model_fails(goldens, tmp_path, name, mistake, least_error):
    folder = shutil.copytree(goldens / name, tmp_path / name)
    config = json.loads((folder / "config.json").read_text())
    config.get("text_config", config).update(mistake)
    (folder / "config.json").write_text(json.dumps(config))
    assert worst_row_error(folder, oracle_of(name)) > least_error
