import numpy as np
import pytest

from model_files import TEXT, floats, read_json, read_tensors, weights_of

FLOAT_MODELS = ["llama", "llama_yarn", "mistral", "qwen2", "qwen3", "gpt2"]


def same_weights(left, right):
    left, right = weights_of(left), weights_of(right)
    return left.keys() == right.keys() and all(
        left[name][0] == right[name][0] and np.array_equal(left[name][1], right[name][1]) for name in left
    )


@pytest.mark.parametrize("name", [*FLOAT_MODELS, "qwen3_mlx"])
def test_a_plain_copy_is_the_same_model(cli, goldens, tmp_path, name):
    copy = cli.convert(goldens / name, tmp_path / "new" / "copy")
    assert cli.scores(copy, TEXT) == cli.scores(goldens / name, TEXT)
    assert cli.reply(copy) == cli.reply(goldens / name)
    assert same_weights(cli.convert(copy, tmp_path / "again"), copy)


@pytest.mark.parametrize("name", FLOAT_MODELS)
def test_converting_equals_quantising_while_loading(cli, goldens, tmp_path, name):
    packed = cli.convert(goldens / name, tmp_path / "packed", "-q")
    assert (
        cli.scores(packed, TEXT) == cli.scores(goldens / name, TEXT, "-q") != cli.scores(goldens / name, TEXT)
    )


@pytest.mark.parametrize("bits", [2, 3, 4, 5, 6, 8])
@pytest.mark.parametrize("group", [32, 64, 128])
def test_a_round_trip_stays_within_a_step(cli, goldens, tmp_path, bits, group):
    flags = ("-q", "--q-bits", bits, "--q-group-size", group, "--q-mode", "affine", "--dtype", "float32")
    packed = cli.convert(goldens / "qwen2", tmp_path / "packed", *flags)
    assert read_json(packed / "config.json")["quantization"] == {
        "group_size": group,
        "bits": bits,
        "mode": "affine",
    }
    restored = cli.convert(packed, tmp_path / "restored", "-d")
    assert "quantization" not in read_json(restored / "config.json")

    name = "model.layers.1.self_attn.q_proj.weight"
    before, after = (
        floats(weights_of(one)[name]).reshape(-1, group) for one in (goldens / "qwen2", restored)
    )
    step = np.ptp(before, axis=1) / (2**bits - 1)
    assert (abs(after - before).max(axis=1) <= 1.01 * step).all() and not np.array_equal(before, after)
    losses = [cli.scores(one, TEXT, "--device", "reference")["perplexity"] for one in (packed, restored)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-5)


@pytest.mark.parametrize(("dtype", "stored"), [("float32", "F32"), ("float16", "F16"), ("bfloat16", "BF16")])
def test_dtypes(cli, llama, tmp_path, dtype, stored):
    cast = cli.convert(llama, tmp_path / "cast", "--dtype", dtype)
    assert read_json(cast / "config.json")["torch_dtype"] == dtype
    source = weights_of(llama)
    for name, tensor in weights_of(cast).items():
        expected = floats(source[name]).astype("<f2" if stored == "F16" else "<f4")
        assert tensor[0] == stored and np.array_equal(floats(tensor), expected)


def test_shards_and_their_index(cli, llama, tmp_path):
    sharded = cli.convert(llama, tmp_path / "sharded", "--max-shard-size", "100kB", "--threads", 3)
    files = sorted(path.name for path in sharded.glob("*.safetensors"))
    assert len(files) > 2 and files[0] == f"model-00001-of-{len(files):05}.safetensors"
    assert all((sharded / name).stat().st_size < 102_000 for name in files)
    index = read_json(sharded / "model.safetensors.index.json")
    assert all(name in read_tensors(sharded / file) for name, file in index["weight_map"].items())
    assert index["metadata"]["total_size"] == sum(array.nbytes for _, array in weights_of(llama).values())
    assert same_weights(sharded, llama) and same_weights(cli.convert(sharded, tmp_path / "joined"), llama)


def test_a_mixed_recipe_favours_the_head_and_the_last_layer(cli, llama, tmp_path):
    mixed = cli.convert(llama, tmp_path / "mixed", "-q", "--quant-predicate", "mixed_3_6")
    declared = read_json(mixed / "config.json")["quantization"]
    favoured = {name: value["bits"] for name, value in declared.items() if isinstance(value, dict)}
    modules = ["lm_head", "model.layers.1.mlp.down_proj", "model.layers.1.self_attn.v_proj"]
    assert declared["bits"] == 3 and favoured == dict.fromkeys(modules, 6)


def test_warnings(cli, goldens, model, tmp_path):
    def warnings(source, target, *flags):
        return cli.run("convert", "--model", source, "--mlx-path", tmp_path / target, *flags).stderr

    assert "stay unquantised" in warnings(goldens / "qwen2", "a", "-q", "--q-group-size", 128)
    assert "nothing to do" in warnings(model, "b", "--dequantize")
    (model / "tokenizer.json").unlink()
    assert "no tokenizer.json" in warnings(model, "c")


@pytest.mark.parametrize(
    ("name", "flags", "message"),
    [
        ("llama", "-q -d", "cannot be used together"),
        ("llama", "--q-bits 8", "without --quantize"),
        ("llama", "-q --q-bits 1", "2, 3, 4, 5, 6 or 8"),
        ("llama", "-q --q-mode loom", "--q-mode"),
        ("llama", "-q --q-mode mxfp4 --q-bits 8", "mxfp4 has 4 bits"),
        ("llama", "-q --q-mode nvfp4 --q-group-size 32", "group size of 16"),
        ("llama", "-q --q-mode mxfp8 --quant-predicate mixed_2_6", "for the affine mode"),
        ("llama", "-q --quant-predicate moe_4_8", "no routed experts"),
        ("llama", "--dtype int8", "float16, bfloat16 or float32"),
        ("llama", "-q --quant-predicate mixed", "mixed_2_6"),
        ("llama", "-q --quant-predicate mixed_2_6 --q-bits 3", "cannot be used together"),
        ("llama", "--mlx-path .", "exists already"),
        ("gpt2", "-q --quant-predicate mixed_2_6", "no down_proj"),
    ],
)
def test_refusals_write_nothing(cli, goldens, tmp_path, name, flags, message):
    assert message in cli.error("convert", "--hf-path", goldens / name, *flags.split(), cwd=tmp_path)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("mode", ["affine", "mxfp4", "nvfp4", "mxfp8"])
def test_quantising_while_loading_equals_converting(cli, goldens, tmp_path, mode):
    flags = ("-q", "--q-mode", mode)
    packed = cli.convert(goldens / "qwen3_moe", tmp_path / "packed", *flags)
    stored, loaded, floats = (
        cli.scores(model, TEXT, "--device", "reference", *more)["perplexity"]
        for model, *more in [(packed,), (goldens / "qwen3_moe", *flags), (goldens / "qwen3_moe",)]
    )
    assert stored == loaded != floats


def test_a_source_is_needed_and_is_not_quantised_twice(cli, llama, tmp_path):
    assert "--hf-path" in cli.error("convert")
    packed = cli.convert(llama, tmp_path / "packed", "-q")
    assert "quantised already" in cli.error("convert", "--model", packed, "-q", cwd=tmp_path)
