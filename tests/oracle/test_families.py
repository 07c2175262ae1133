"""Every family in both layouts, and in the variants that its golden lacks, against a live oracle."""

import json
import os
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file as load_arrays
from safetensors.torch import load_file, save_file

from random_checkpoint.golden import transformers_logits, write_golden
from random_checkpoint.mlx_layout import convert_with_mlx, mlx_logits
from random_checkpoint.recipe import MlxQuantization, rope
from random_checkpoint.recipes import FULL, RECIPES, SLIDING
from random_checkpoint.writer import write_checkpoint

# mlx-lm ignores Mistral's window, and reads GPT-2 only under the names of its first release.
FLOAT_RECIPES = [
    name for name, recipe in RECIPES.items() if not recipe.mlx and name not in ("mistral", "gpt2")
]


@pytest.fixture
def tokens(goldens):
    return load_arrays(goldens / "llama" / "golden.safetensors")["tokens"]


@pytest.fixture
def check(treadle, goldens, tokens):
    """Holds the reference back end to a folder's golden, which the oracle, if given, first makes anew."""

    def run(folder, oracle=None):
        if oracle:
            write_golden(folder, tokens, oracle(folder, tokens))
        result = subprocess.run(
            [treadle.with_name("test_models"), f"--gtest_filter=*TheirOracle*/reference_*_{folder.name}"],
            env=os.environ | {"TREADLE_EXTRA_GOLDEN": str(folder)},
            cwd=goldens.parent.parent,
            capture_output=True,
            text=True,
        )
        assert "[  PASSED  ] 1 test" in result.stdout, result.stdout

    return run


@pytest.fixture
def copy_of(goldens, tokens, tmp_path):
    """Copies a golden's folder, without the one setting that mlx-lm ignores: YaRN's `truncate`."""

    def copy(name):
        folder = shutil.copytree(goldens / name, tmp_path / "copy")
        if name == "gpt_oss":
            change_config(folder, lambda config: config["rope_scaling"].pop("truncate"))
            write_golden(folder, tokens, transformers_logits(folder, tokens))
        return folder

    return copy


def convert(treadle, source, target, *flags):
    """Returns the warnings."""
    command = [treadle, "convert", "--hf-path", source, "--mlx-path", target, *flags]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return "\n".join(
        line for line in result.stderr.splitlines() if not line.startswith(("Writing", "Converting ["))
    )


def change_config(folder, change):
    config = json.loads((folder / "config.json").read_text())
    change(config)
    (folder / "config.json").write_text(json.dumps(config))


def change_tensors(folder, change):
    tensors = {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}
    change(tensors)
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})


@pytest.mark.parametrize("quantization", [None, MlxQuantization(4, 32)], ids=["float", "4bit"])
@pytest.mark.parametrize("name", FLOAT_RECIPES)
def test_reads_what_mlx_lm_writes(check, copy_of, tmp_path, name, quantization):
    def turn_experts(tensors):
        for key in [key for key in tensors if key.endswith("_proj")]:
            tensors[f"{key}.weight"] = tensors.pop(key).transpose(1, 2).contiguous()

    source = copy_of(name)
    if name == "gpt_oss":  # mlx-lm expects its experts the way round that mxfp4 has them
        change_tensors(source, turn_experts)
    convert_with_mlx(source, tmp_path / "theirs", quantization)
    check(tmp_path / "theirs", mlx_logits)


@pytest.mark.parametrize("name", FLOAT_RECIPES)
def test_mlx_lm_reads_what_convert_writes(check, treadle, copy_of, tmp_path, name):
    source, exact = copy_of(name), tmp_path / "exact"
    assert convert(treadle, source, exact, "--dtype", "float32") == ""
    shutil.copy(source / "golden.safetensors", exact)
    check(exact)
    check(exact, mlx_logits)
    convert(treadle, source, tmp_path / "packed", "-q", "--q-group-size", "32")
    check(tmp_path / "packed", mlx_logits)


def variant(name, config=None, **changes):
    recipe = RECIPES[name]
    return replace(recipe, config=recipe.config | (config or {}), **changes)


NEW_SPELLING = {"old_spelling": False, "published": {}}
VARIANTS = {
    "qwen3_5 alone": variant("qwen3_5", {"tie_word_embeddings": False}, wrapper=None, published={}),
    "qwen3_5_moe alone": variant("qwen3_5_moe", wrapper=None, fused_experts=False, published={}),
    "qwen3_5 with as many key heads": variant(
        "qwen3_5", {"linear_num_key_heads": 4, "linear_conv_kernel_dim": 3}
    ),
    "qwen3_next newly spelled": variant("qwen3_next", {"mlp_only_layers": []}, **NEW_SPELLING),
    "qwen3_moe with a dense layer": variant(
        "qwen3_moe", {"decoder_sparse_step": 2, "norm_topk_prob": False}, **NEW_SPELLING
    ),
    "gemma3 alone": variant(
        "gemma3",
        {"rope_parameters": {SLIDING: rope(100.0), FULL: rope(1e4, "linear", factor=2.0)}},
        wrapper=None,
        **NEW_SPELLING,
    ),
    "gemma4 alone": variant("gemma4", {"final_logit_softcapping": None}, wrapper=None, **NEW_SPELLING),
    "gemma4_moe newly spelled": variant("gemma4_moe", **NEW_SPELLING),
    "gemma4_unified": variant(
        "gemma4_moe",
        {"enable_moe_block": False},
        model_type="gemma4_unified_text",
        wrapper={"model_type": "gemma4_unified"},
        **NEW_SPELLING,
    ),
    "gemma4_unified alone": variant(
        "gemma4_moe", {"enable_moe_block": False}, model_type="gemma4_unified_text", **NEW_SPELLING
    ),
    "glm4_moe without groups": variant(
        "glm4_moe",
        {"n_group": 1, "topk_group": 1, "use_qk_norm": False, "norm_topk_prob": False},
        **NEW_SPELLING,
    ),
    "gpt_oss with square experts": variant(
        "gpt_oss", {"intermediate_size": 64, "rope_parameters": rope(1e4)}, **NEW_SPELLING
    ),
    "lfm2 with a stated width": variant(
        "lfm2", {"block_auto_adjust_ff_dim": False, "conv_bias": False, "conv_L_cache": 4}, **NEW_SPELLING
    ),
    "apertus newly spelled": variant("apertus", **NEW_SPELLING),
    "afmoe without mup": variant("afmoe", {"mup_enabled": False, "num_dense_layers": 0}, **NEW_SPELLING),
    "ministral3 alone": variant("ministral3", {"tie_word_embeddings": False}, wrapper=None),
    "mistral3 around mistral": variant(
        "mistral",
        {"sliding_window": None, "tie_word_embeddings": False},
        wrapper=RECIPES["ministral3"].wrapper,
    ),
    "smollm3 with a period": variant(
        "smollm3", {"no_rope_layers": None, "no_rope_layer_interval": 2}, published={"no_rope_layers": None}
    ),
    "phi3 newly spelled": variant("phi3", **NEW_SPELLING),
    "bailing with six heads and a normalised head": variant(
        "bailing_moe_linear",
        {
            "hidden_size": 96,
            "num_attention_heads": 6,
            "head_dim": 32,
            "num_hidden_layers": 5,
            "layer_group_size": 3,
            "score_function": "softmax",
            "use_qk_norm": False,
            "use_qkv_bias": True,
            "tie_word_embeddings": False,
            "norm_head": True,
        },
        dtype="float32",
    ),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_variant(check, treadle, tmp_path, name):
    write_checkpoint(VARIANTS[name], tmp_path / "variant", seed=1)
    check(tmp_path / "variant")
    assert convert(treadle, tmp_path / "variant", tmp_path / "converted") == ""
    check(tmp_path / "converted", mlx_logits)


def test_afmoe_routes_by_softmax_in_groups(check, copy_of):
    folder = copy_of("afmoe")
    routing = {"score_func": "softmax", "n_group": 4, "topk_group": 2, "route_norm": False}
    change_config(folder, lambda config: config.update(routing))
    check(folder, mlx_logits)


def test_phi3_keeps_to_its_window(check, copy_of):
    folder = copy_of("phi3")
    change_config(folder, lambda config: config.update(sliding_window=40))
    check(folder, transformers_logits)


def test_smollm3_has_a_window_where_it_has_no_rope(check, copy_of):
    folder = copy_of("smollm3")
    change_config(folder, lambda config: config.update(use_sliding_window=True, sliding_window=40))
    change_config(folder, lambda config: config.pop("layer_types"))
    check(folder, transformers_logits)


def test_long_rope_takes_the_short_factors_in_a_short_context(check, copy_of):
    def with_short_factors(folder, tokens):
        twin = shutil.copytree(folder, folder.with_name("twin"))
        change_config(
            twin, lambda config: (rope := config["rope_scaling"]).update(long_factor=rope["short_factor"])
        )
        return transformers_logits(twin, tokens)

    folder = copy_of("phi3")
    change_config(folder, lambda config: config.update(treadle_context_size=64))
    check(folder, with_short_factors)


def test_experts_load_fused_as_well_as_one_by_one(check, copy_of):
    def fuse(tensors):
        for layer in range(2):
            home = f"model.layers.{layer}.mlp.experts"
            gate, up, down = (
                torch.stack([tensors.pop(f"{home}.{expert}.{part}_proj.weight") for expert in range(4)])
                for part in ("gate", "up", "down")
            )
            tensors[f"{home}.gate_up_proj"] = torch.cat([gate, up], dim=1)
            tensors[f"{home}.down_proj"] = down

    folder = copy_of("qwen3_moe")
    change_tensors(folder, fuse)
    check(folder)


def test_gpt_oss_reads_mxfp4_blocks(check, treadle, copy_of):
    def pack(tensors):
        random = np.random.default_rng(0)
        for name in [name for name in tensors if name.endswith(("gate_up_proj", "down_proj"))]:
            experts, inputs, outputs = tensors.pop(name).shape
            blocks = (experts, outputs, inputs // 32)
            tensors[f"{name}_blocks"] = torch.tensor(random.integers(256, size=(*blocks, 16), dtype=np.uint8))
            tensors[f"{name}_scales"] = torch.tensor(random.integers(119, 123, size=blocks, dtype=np.uint8))

    folder = copy_of("gpt_oss")
    change_tensors(folder, pack)
    change_config(folder, lambda config: config.update(quantization_config={"quant_method": "mxfp4"}))
    check(folder, mlx_logits)
    converted = folder.with_name("converted")
    assert convert(treadle, folder, converted) == ""
    check(converted, mlx_logits)


@pytest.mark.parametrize(
    ("name", "spare"),
    [
        ("qwen3_5", "mtp.layers.0.input_layernorm.weight"),
        ("glm4_moe", "model.layers.2.eh_proj.weight"),
        ("gemma4", "model.language_model.layers.4.self_attn.k_proj.weight"),
        ("gemma4", "model.audio_tower.layers.0.feed_forward1.ffw_layer_1.input_max"),
    ],
)
def test_spare_tensors_are_dropped_quietly(check, treadle, copy_of, name, spare):
    folder = copy_of(name)
    change_tensors(folder, lambda tensors: tensors.update({spare: torch.ones(64)}))
    check(folder)
    assert convert(treadle, folder, folder.with_name("converted")) == ""


@pytest.mark.parametrize(
    ("name", "ending"),
    [("qwen3_5", "A_log"), ("glm4_moe", "e_score_correction_bias"), ("afmoe", "expert_bias")],
)
def test_convert_leaves_sensitive_tensors_in_float32(treadle, copy_of, name, ending):
    def widen(tensors):
        tensors.update({key: tensor.float() for key, tensor in tensors.items() if key.endswith(ending)})

    folder = copy_of(name)
    change_tensors(folder, widen)
    convert(treadle, folder, folder.with_name("converted"), "--dtype", "float16")
    written = load_file(folder.with_name("converted") / "model.safetensors")
    assert {tensor.dtype for key, tensor in written.items() if key.endswith(ending)} == {torch.float32}
