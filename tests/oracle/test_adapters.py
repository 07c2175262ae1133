"""Adapters that PEFT and mlx-lm wrote give those libraries' logits, both running and fused."""

import json
import shutil

import mlx.core as mx
import numpy as np
import peft
import pytest
import torch
from logits import REFERENCE_BOUND, TOKENS, TUNED_BOUND, distance, treadle_logits
from mlx.utils import tree_flatten
from mlx_lm.tuner.utils import linear_to_lora_layers, load_adapters
from mlx_lm.utils import load_model
from safetensors.numpy import load_file, save_file
from transformers import AutoConfig

from random_checkpoint.golden import auto_class
from random_checkpoint.mlx_layout import mlx_logits

EXPERTS = ["experts.gate_up_proj", "experts.down_proj"]
PEFT_CASES = {
    "plain": ("llama", {"target_modules": ["q_proj", "v_proj"]}),
    "patterns": (
        "qwen2",
        {
            "target_modules": "all-linear",
            "use_rslora": True,
            "rank_pattern": {"k_proj": 2, r"1\.mlp\.(up|down)_proj": 7},
            "alpha_pattern": {"^model.layers.0.self_attn.o_proj": 1, "proj": 99, "gate_proj": 3},
        },
    ),
    "ends": ("llama", {"target_modules": ["embed_tokens", "lm_head"]}),
    "tied embedding": ("qwen3", {"target_modules": ["embed_tokens"]}),
    "tied head": ("qwen3", {"target_modules": ["lm_head"]}),
    "transposed": ("gpt2", {"target_modules": ["c_attn", "c_proj", "c_fc"], "fan_in_fan_out": True}),
    "wrapped": ("qwen3_5", {"target_modules": r".*language_model.*(_proj|in_proj_\w+)"}),
    "rearranged": ("qwen3_next", {"target_modules": ["q_proj", "in_proj_qkvz", "in_proj_ba"]}),
    "experts": (
        "qwen3_moe",
        {"target_modules": ["o_proj"], "target_parameters": EXPERTS, "alpha_pattern": {"gate_up_proj": 3}},
    ),
    "interleaved": ("gpt_oss", {"target_modules": [], "target_parameters": EXPERTS}),
}
# Families, how the base is quantised, the number of layers, and the keys.
MLX_CASES = {
    "last layer": ("llama", None, 1, None),
    "keys": ("qwen3", "mxfp4", -1, ["self_attn.q_proj", "mlp.up_proj"]),
    "ends": ("llama", "affine", 0, ["model.embed_tokens", "lm_head"]),
    "tied": ("qwen3", None, 0, ["model.embed_tokens"]),
    "experts": ("qwen3_moe", "affine", 0, None),
    "rearranged": ("qwen3_next", None, 0, None),
    "wrapped": ("qwen3_5_moe", "affine", 0, None),
    "gemma": ("gemma4_moe", None, 0, None),
}


@torch.no_grad()
def write_peft_adapter(base, folder, **settings):
    """Returns the logits with it."""
    torch.manual_seed(0)
    model = auto_class(AutoConfig.from_pretrained(base)).from_pretrained(
        base, dtype=torch.float32, attn_implementation="eager"
    )
    model = peft.get_peft_model(model, peft.LoraConfig(r=4, lora_alpha=6, **settings)).eval()
    for name, parameter in model.named_parameters():
        if "lora_" in name:
            parameter.normal_(0, 0.07)
    model.save_pretrained(folder)
    return model(torch.tensor(TOKENS).long()[None]).logits[0].numpy()


def write_mlx_adapter(base, folder, layers=0, keys=None):
    """Returns the logits with it, as mlx-lm loads it."""
    mx.random.seed(0)
    parameters = {"rank": 3, "scale": 2.5, "dropout": 0.0} | ({"keys": keys} if keys else {})
    model, _ = load_model(base)
    linear_to_lora_layers(model, layers, parameters)
    factors = {
        name: 0.06 * mx.random.normal(one.shape)
        for name, one in tree_flatten(model.parameters())
        if ".lora_" in name
    }
    folder.mkdir()
    mx.save_safetensors(str(folder / "adapters.safetensors"), factors)
    config = {"fine_tune_type": "lora", "num_layers": layers, "lora_parameters": parameters}
    (folder / "adapter_config.json").write_text(json.dumps(config))
    model = load_adapters(load_model(base)[0], str(folder)).eval()
    model.set_dtype(mx.float32)
    return np.array(model(mx.array(TOKENS)[None])[0])


def fuse(cli, base, adapter, *flags):
    target = adapter.parent / f"fused{len(flags)}"
    cli.output("fuse", "--model", base, "--adapter-path", adapter, "--save-path", target, *flags)
    return target


def assert_runs_as(treadle, base, adapter, expected):
    assert distance(treadle_logits(treadle, base, adapter), expected) < REFERENCE_BOUND
    assert distance(treadle_logits(treadle, base), expected) > 100 * REFERENCE_BOUND


@pytest.mark.parametrize("case", PEFT_CASES)
def test_peft(cli, treadle, goldens, tmp_path, case):
    family, settings = PEFT_CASES[case]
    adapter = tmp_path / "adapter"
    expected = write_peft_adapter(goldens / family, adapter, **settings)
    assert_runs_as(treadle, goldens / family, adapter, expected)

    in_mlx_layout = cli.convert(goldens / family, tmp_path / "base", "--dtype", "float32")
    assert distance(treadle_logits(treadle, in_mlx_layout, adapter), expected) < REFERENCE_BOUND
    if case.startswith("tied"):
        assert "tied" in cli.error("fuse", "--model", in_mlx_layout, "--adapter-path", adapter, cwd=tmp_path)
    else:
        assert (
            distance(treadle_logits(treadle, fuse(cli, in_mlx_layout, adapter)), expected) < REFERENCE_BOUND
        )


@pytest.mark.parametrize("case", MLX_CASES)
def test_mlx_lm(cli, treadle, goldens, tmp_path, case):
    family, mode, layers, keys = MLX_CASES[case]
    flags = ("-q", "--q-mode", mode) if mode else ()
    base = cli.convert(goldens / family, tmp_path / "base", "--dtype", "float32", *flags)
    adapter = tmp_path / "adapter"
    expected = write_mlx_adapter(base, adapter, layers, keys)
    assert_runs_as(treadle, base, adapter, expected)
    floats = fuse(cli, base, adapter, "--dequantize")
    assert distance(mlx_logits(floats, TOKENS), expected) < REFERENCE_BOUND


def test_fusing_quantises_again_as_mlx_lm_does(cli, goldens, tmp_path):
    base = cli.convert(
        goldens / "llama", tmp_path / "base", "-q", "--quant-predicate", "mixed_4_6", "--dtype", "float32"
    )
    write_mlx_adapter(base, tmp_path / "adapter", layers=1)
    model = load_adapters(load_model(base)[0], str(tmp_path / "adapter"))
    found = load_file(fuse(cli, base, tmp_path / "adapter") / "model.safetensors")
    expected = load_file(base / "model.safetensors")
    for name, module in model.named_modules():
        if hasattr(module, "fuse"):
            expected |= {f"{name}.{part}": np.array(one) for part, one in module.fuse().parameters().items()}
    assert found.keys() == expected.keys()
    # The products are summed in another order, which may tip a weight that lies between two codes.
    for name, tensor in expected.items():
        assert np.isclose(found[name], tensor, rtol=0, atol=1e-6).mean() > 0.99, name


def test_other_layouts_of_the_same_factors(treadle, goldens, tmp_path):
    """mlx-vlm's older config, and PEFT's modules for single experts from before transformers fused them."""
    base = goldens / "qwen3_moe"
    expected = write_mlx_adapter(
        base, tmp_path / "mlx", keys=["mlp.switch_mlp.up_proj", "mlp.switch_mlp.down_proj"]
    )
    older = shutil.copytree(tmp_path / "mlx", tmp_path / "older")
    (older / "adapter_config.json").write_text('{"rank": 3, "alpha": 7.5, "dropout": 0}')
    assert_runs_as(treadle, base, older, expected)

    single = tmp_path / "single"
    single.mkdir()
    (single / "adapter_config.json").write_text('{"peft_type": "LORA", "r": 3, "lora_alpha": 7.5}')
    factors = {}
    for name, stack in load_file(older / "adapters.safetensors").items():
        stem = f"base_model.model.{name[:-1]}{name[-1].upper()}.weight"
        factors |= {stem.replace("switch_mlp", f"experts.{index}"): one for index, one in enumerate(stack)}
    save_file(factors, single / "adapter_model.safetensors")
    assert_runs_as(treadle, base, single, expected)


def test_peft_on_a_real_model(treadle, real_model, tmp_path):
    expected = write_peft_adapter(real_model, tmp_path, target_modules=["q_proj", "v_proj", "down_proj"])
    assert_runs_as(treadle, real_model, tmp_path, expected)


@pytest.mark.parametrize("case", ["ends", "tied head", "patterns", "wrapped"])
def test_on_the_cpu(treadle, goldens, tmp_path, case):
    family, settings = PEFT_CASES[case]
    expected = write_peft_adapter(goldens / family, tmp_path, **settings)
    assert distance(treadle_logits(treadle, goldens / family, tmp_path, "cpu"), expected) < TUNED_BOUND
