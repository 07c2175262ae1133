"""mlx-lm's conversions load here, ours load there, and they are the same bits."""

import json
import shutil

import mlx.core as mx
import numpy as np
import pytest
from mlx_lm import load
from mlx_lm.convert import convert

from random_checkpoint.tokenizer import TRAINING_TEXT

FAMILIES = ["llama", "mistral", "qwen2", "qwen3", "gpt2"]
FLAGS = {"quantize": "-q", "dequantize": "-d"}


def flags_for(options):
    return [FLAGS.get(key) or f"--{key.replace('_', '-')}={value}" for key, value in options.items()]


def weights_of(folder):
    return {
        name: one for path in folder.glob("model*.safetensors") for name, one in mx.load(str(path)).items()
    }


def mlx_perplexity(folder):
    model, tokenizer = load(str(folder))
    model.set_dtype(mx.float32)
    tokens = mx.array(tokenizer.encode(TRAINING_TEXT))
    logits = model(tokens[None, :-1])[0]
    chosen = mx.take_along_axis(logits, tokens[1:, None], axis=1)[:, 0]
    return np.exp((mx.logsumexp(logits, axis=1) - chosen).mean().item())


@pytest.fixture
def source(goldens, tmp_path):
    def prepare(name):
        folder = shutil.copytree(goldens / name, tmp_path / name)
        if name == "gpt2":  # mlx-lm reads only the names of the published checkpoint.
            weights = {
                key.removeprefix("transformer."): one for key, one in weights_of(goldens / name).items()
            }
            mx.save_safetensors(str(folder / "model.safetensors"), weights)
        if name == "mistral":  # It knows a window only from this list, which must have a full layer.
            config = json.loads((folder / "config.json").read_text())
            config["layer_types"] = ["sliding_attention", "full_attention"]
            (folder / "config.json").write_text(json.dumps(config))
        return folder

    return prepare


@pytest.fixture
def check(cli, tmp_path):
    def both_ways(folder, **options):
        ours = cli.convert(folder, tmp_path / "ours", *flags_for(options))
        theirs = tmp_path / "theirs"
        convert(str(folder), str(theirs), **options)

        found, expected = weights_of(ours), weights_of(theirs)
        assert found.keys() == expected.keys()
        for name, tensor in expected.items():
            assert (found[name].dtype, found[name].shape) == (tensor.dtype, tensor.shape), name
            assert mx.array_equal(found[name].view(mx.uint8), tensor.view(mx.uint8)), name

        here = cli.scores(theirs, TRAINING_TEXT, "--device", "reference")["perplexity"]
        assert here == pytest.approx(mlx_perplexity(ours), rel=1e-4)

    return both_ways


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("options", [{}, {"quantize": True}], ids=["float", "4-bit"])
def test_each_family(check, source, name, options):
    check(source(name), **options)


@pytest.mark.parametrize("bits", [2, 3, 4, 5, 6, 8])
@pytest.mark.parametrize("group", [32, 64, 128])
def test_each_format(check, source, bits, group):
    check(source("qwen2"), quantize=True, q_bits=bits, q_group_size=group)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_each_dtype(check, source, dtype):
    check(source("llama_linear"), quantize=True, dtype=dtype)


@pytest.mark.parametrize("recipe", ["mixed_2_6", "mixed_3_4", "mixed_3_6", "mixed_4_6"])
def test_each_mixed_recipe(check, source, recipe):
    check(source("llama"), quantize=True, quant_predicate=recipe)


@pytest.mark.parametrize("mode", ["mxfp4", "nvfp4", "mxfp8"])
@pytest.mark.parametrize("name", ["llama", "qwen3_moe"])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_each_float_mode(check, source, name, mode, dtype):
    check(source(name), quantize=True, q_mode=mode, dtype=dtype)


@pytest.mark.parametrize("name", ["qwen3_moe", "qwen3_next", "qwen3_5_moe", "glm4_moe", "gemma4_moe"])
@pytest.mark.parametrize("options", [{}, {"quant_predicate": "mixed_3_6"}], ids=["router rule", "mixed"])
def test_experts_and_routers(check, cli, goldens, tmp_path, name, options):
    # mlx-lm does not read every spelling that transformers writes, so both start from MLX's layout.
    check(cli.convert(goldens / name, tmp_path / name), quantize=True, **options)


def test_afmoe_defaults_to_its_recipe(cli, goldens, tmp_path):
    def widths(*flags):
        model, _ = load(str(cli.convert(goldens / "afmoe", tmp_path / str(len(flags)), "-q", *flags)))
        return {name: module.bits for name, module in model.named_modules() if "scales" in module}

    by_recipe = widths()
    assert by_recipe == {name: 4 if ".experts." in name else 8 for name in by_recipe}
    assert widths("--q-bits", 3) == {name: 8 if ".router." in name else 3 for name in by_recipe}
    assert set(by_recipe.values()) == {4, 8}


def test_dequantising(check, source):
    # In narrower types MLX rounds the product and then the sum, where Treadle rounds once.
    check(source("qwen3_mlx"), dequantize=True, dtype="float32")


def test_shards_load_there(cli, goldens, tmp_path):
    whole = cli.convert(goldens / "llama", tmp_path / "whole", "-q")
    sharded = cli.convert(goldens / "llama", tmp_path / "sharded", "-q", "--max-shard-size", "20kB")
    assert mlx_perplexity(sharded) == mlx_perplexity(whole)
