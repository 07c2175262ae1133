"""FP8, AWQ, GPTQ and compressed-tensors checkpoints give the very weights that their makers' code does."""

import shutil

import pytest
import torch
from foreign_quantisers import QUANTISERS
from logits import REFERENCE_BOUND, TOKENS, distance, treadle_logits, update_json
from safetensors.torch import load_file, save_file

from random_checkpoint.golden import transformers_logits
from random_checkpoint.mlx_layout import mlx_logits

UP = "model.layers.0.mlp.up_proj"


def weights_of(folder):
    return {name: one for path in folder.glob("model*.safetensors") for name, one in load_file(path).items()}


def write(source, folder, tensors, **config):
    shutil.copytree(source, folder, ignore=shutil.ignore_patterns("*.safetensors*"))
    save_file({name: one.contiguous() for name, one in tensors.items()}, folder / "model.safetensors")
    update_json(folder / "config.json", **config)
    return folder


@pytest.fixture
def quantised(goldens, tmp_path):
    """Gives a folder in the format, and a float32 one with the weights that it stands for."""

    def make(kind, family="llama"):
        torch.manual_seed(0)
        quantiser = QUANTISERS[kind]
        packed, floats = {}, {}
        for name, tensor in weights_of(goldens / family).items():
            if name.endswith("_proj.weight"):
                parts, floats[name] = quantiser.quantise(tensor.float())
                assert (floats[name] - tensor).norm() < 0.3 * tensor.norm()
                packed |= {name.removesuffix("weight") + part: one for part, one in parts.items()}
            elif name.endswith("_proj"):  # Fused experts are bare parameters.
                parts, decoded = zip(*map(quantiser.quantise, tensor.float()), strict=True)
                floats[name] = torch.stack(decoded)
                for part in parts[0]:
                    suffix = "" if part == "weight" else "_" + part.removeprefix("weight_")
                    packed[name + suffix] = torch.stack([one[part] for one in parts])
            else:
                packed[name], floats[name] = tensor, tensor.float()
        return (
            write(goldens / family, tmp_path / "packed", packed, quantization_config=quantiser.config),
            write(goldens / family, tmp_path / "floats", floats),
        )

    return make


@pytest.mark.parametrize("kind", QUANTISERS)
def test_weights_are_exact(cli, quantised, tmp_path, kind):
    packed, floats = quantised(kind)
    found = weights_of(cli.convert(packed, tmp_path / "found", "-d", "--dtype", "float32"))
    expected = weights_of(floats)
    assert found.keys() == expected.keys()
    assert [name for name in expected if not torch.equal(found[name], expected[name])] == []


@pytest.mark.parametrize(
    ("kind", "family"),
    [
        ("awq", "qwen2"),
        ("awq", "qwen3_moe"),
        ("gptq", "qwen3_moe"),
        ("int4-zeros", "qwen3_moe"),
        ("nvfp4", "qwen3_moe"),
        ("fp8-blocks", "qwen3_next"),
        ("fp8-blocks", "qwen3_5_moe"),
        ("fp8-tensor", "ministral3"),
    ],
)
def test_logits(treadle, quantised, kind, family):
    packed, floats = quantised(kind, family)
    assert distance(treadle_logits(treadle, packed), transformers_logits(floats, TOKENS)) < REFERENCE_BOUND


@pytest.mark.parametrize("kind", ["awq", "gptq-rows", "int4-zeros", "fp8-blocks", "nvfp4"])
def test_conversions_load_in_mlx_lm(cli, quantised, tmp_path, kind):
    packed, floats = quantised(kind)
    converted = cli.convert(packed, tmp_path / "converted", "--dtype", "float32")
    assert (f"{UP}.scales" in weights_of(converted)) == (kind not in ("fp8-blocks", "nvfp4"))
    assert distance(mlx_logits(converted, TOKENS), transformers_logits(floats, TOKENS)) < REFERENCE_BOUND


def test_fp8_is_quantised_as_its_floats_would_be(cli, quantised, tmp_path):
    found, expected = (
        weights_of(cli.convert(one, tmp_path / f"{one.name}-4", "-q")) for one in quantised("fp8-128")
    )
    assert all(torch.equal(found[name], tensor) for name, tensor in expected.items())


@pytest.mark.parametrize(
    ("kind", "setting", "message"),
    [
        ("awq", {"version": "gemv"}, "quantization_config.version"),
        ("awq", {"bits": 3}, "quantization_config.bits"),
        ("awq", {"group_size": 64}, "qzeros"),
        ("awq", {"quant_method": "gptq"}, "qweight"),
        ("gptq", {"checkpoint_format": "marlin"}, "quantization_config.checkpoint_format"),
        ("gptq", {"group_size": 0}, "quantization_config.group_size"),
        ("fp8-blocks", {"weight_block_size": [16, 16]}, "weight_scale_inv"),
        ("fp8-blocks", {"weight_block_size": [0, 32]}, "quantization_config.weight_block_size"),
        ("fp8-blocks", {"fmt": "e5m2"}, "quantization_config.fmt"),
        ("int4", {"format": "marlin-24"}, "quantization_config.format"),
        ("int4", {"transform_config": {"config_groups": {}}}, "quantization_config.transform_config"),
        ("int4", QUANTISERS["int4-zeros"].config, "zeros"),
    ],
)
def test_a_wrong_config_is_named(cli, quantised, kind, setting, message):
    packed, _ = quantised(kind)
    update_json(packed / "config.json", quantization_config=QUANTISERS[kind].config | setting)
    error = cli.error("info", "--model", packed)
    assert message in error and str(packed) in error


@pytest.mark.parametrize(
    ("kind", "part", "spoil"),
    [
        ("gptq", "g_idx", lambda tensor: tensor.flip(0)),
        ("gptq", "scales", lambda tensor: tensor[:, 1:]),
        ("awq", "qweight", lambda tensor: tensor.float()),
        ("nvfp4", "weight_global_scale", torch.zeros_like),
        ("fp8-tensor", "weight", lambda tensor: tensor.view(torch.float8_e5m2)),
        ("int4", "weight_packed", lambda tensor: tensor[1:]),
    ],
)
def test_a_wrong_tensor_is_named(cli, quantised, tmp_path, kind, part, spoil):
    packed, _ = quantised(kind)
    tensors = weights_of(packed)
    spoilt = write(packed, tmp_path / "spoilt", tensors | {f"{UP}.{part}": spoil(tensors[f"{UP}.{part}"])})
    assert f"model.safetensors: tensor '{UP}.{part}'" in cli.error("info", "--model", spoilt)
