"""Whatever is unambiguous loads, and scores a text exactly as the tidy folder does."""

import json
import shutil

import pytest

from model_files import TEXT, edit_json, read_json, read_tensors, write_tensors

INDEX = "model.safetensors.index.json"


@pytest.fixture
def same_as(cli, goldens):
    return lambda folder: cli.scores(folder, TEXT) == cli.scores(goldens / folder.name, TEXT)


def end_tokens(cli, model):
    return cli.output("info", "--model", model).split("End tokens:")[1].splitlines()[0].strip()


@pytest.mark.parametrize("name", ["llama", "llama_linear", "llama_yarn", "qwen3"])
def test_new_spellings(copy_of, same_as, name):
    path = copy_of(name) / "config.json"
    config = read_json(path)
    rope = (config["rope_scaling"] or {"rope_type": "default"}) | {"rope_theta": config["rope_theta"]}
    edit_json(path, ["rope_scaling", "rope_theta", "torch_dtype"], rope_parameters=rope, dtype="bfloat16")
    assert same_as(path.parent)


def test_old_spellings(copy_of, same_as):
    path = copy_of("llama_linear") / "config.json"
    edit_json(path, ["model_type", "tie_word_embeddings"], rope_scaling={"type": "linear", "factor": 4})
    assert same_as(path.parent)


def test_a_changed_config_does_change_the_score(model, same_as):
    edit_json(model / "config.json", rope_scaling=None)
    assert not same_as(model)


def test_text_config_and_prefixed_names(model, same_as):
    outer = {"model_type": "llama", "vocab_size": None, "text_config": read_json(model / "config.json")}
    (model / "config.json").write_text(json.dumps(outer))
    tensors = read_tensors(model / "model.safetensors")
    write_tensors(
        model / "model.safetensors", {f"language_model.{name}": one for name, one in tensors.items()}
    )
    assert same_as(model)


def test_quantisation_overrides_under_another_prefix(cli, llama, tmp_path):
    model = cli.convert(llama, tmp_path / "mixed", "-q", "--quant-predicate", "mixed_4_6")
    expected = cli.scores(model, TEXT)
    declared = read_json(model / "config.json")["quantization"]
    overrides = {f"language_model.{key}": own for key, own in declared.items() if isinstance(own, dict)}
    assert any(own["bits"] == 6 for own in overrides.values())
    moved = {"bits": 4, "group_size": declared["group_size"], **overrides}
    edit_json(model / "config.json", quantization=moved, quantization_config=moved)
    assert cli.scores(model, TEXT) == expected


def test_infinity_nulls_and_whole_reals(model, same_as):
    edit_json(model / "config.json", time_step_limit=[0, float("inf")], sliding_window=None, hidden_size=64.0)
    edit_json(model / "tokenizer_config.json", model_max_length=1000000000000000019884624838656)
    edit_json(model / "generation_config.json", max_time=float("nan"), temperature=None, top_k=-1)
    assert same_as(model)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_from_a_windows_editor(cli, llama, model, encoding):
    for path in model.glob("*.json"):
        path.write_text(path.read_text(), encoding=encoding, newline="\r\n")
    assert cli.reply(model) == cli.reply(llama)


@pytest.mark.parametrize(
    "index", [None, "", "{", "[]", '{"weight_map": {"a": "model-00001-of-00009.safetensors"}}']
)
def test_a_missing_broken_or_stale_index(copy_of, same_as, index):
    model = copy_of("qwen2")
    (model / INDEX).unlink()
    if index is not None:
        (model / INDEX).write_text(index)
    assert same_as(model)


def test_an_index_that_leaves_out_a_shard(copy_of, same_as):
    model = copy_of("qwen2")
    first = "model-00001-of-00002.safetensors"
    edit_json(model / INDEX, weight_map=dict.fromkeys(read_json(model / INDEX)["weight_map"], first))
    assert same_as(model)


def test_leftovers_beside_the_weights(goldens, model, same_as):
    shutil.copy(goldens / "qwen2" / INDEX, model)
    for name in (
        "consolidated.safetensors",
        "adapters.safetensors",
        "._model.safetensors",
        "pytorch_model.bin",
    ):
        (model / name).write_text("not for us")
    assert same_as(model)


def test_optional_files_may_be_absent(model, same_as):
    (model / "generation_config.json").unlink()
    (model / "tokenizer_config.json").unlink()
    assert same_as(model)


def test_end_tokens_are_a_union(cli, model):
    edit_json(model / "config.json", eos_token_id=7)
    edit_json(model / "generation_config.json", eos_token_id=[8, 9.0])
    edit_json(model / "tokenizer_config.json", ["chat_template"], eos_token={"content": "<|endoftext|>"})
    assert end_tokens(cli, model) == "0, 7, 8, 9"
    lines = [{"prompt": "a", "max_tokens": 2, "logit_bias": {token: 99}} for token in (0, 7, 8, 9, 10)]
    assert [result["finish_reason"] for result in cli.batch(model, lines)] == ["stop"] * 4 + ["length"]


def test_an_end_token_that_only_the_template_names(cli, model):
    edit_json(model / "config.json", eos_token_id=7)
    edit_json(model / "generation_config.json", eos_token_id=7)
    template = "{% for message in messages %}{{ message.content }}<|im_end|>{% endfor %}"
    edit_json(model / "tokenizer_config.json", chat_template=template, eos_token="<|endoftext|>")
    added = {token["content"]: token["id"] for token in read_json(model / "tokenizer.json")["added_tokens"]}
    assert end_tokens(cli, model) == f"0, {added['<|im_end|>']}, 7"


def test_sampling_defaults_come_from_the_generation_config(cli, llama, model):
    settings = {"temperature": 1.5, "top_k": 40, "top_p": 0.8, "min_p": 0.3, "repetition_penalty": 1.3}
    edit_json(model / "generation_config.json", do_sample=True, **settings)
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in settings.items()]
    assert cli.reply(model, "--seed", 1) == cli.reply(llama, "--seed", 1, *flags) != cli.reply(llama)
    assert cli.reply(model, "--temp", 0, "--repetition-penalty", 1) == cli.reply(llama)
    edit_json(model / "generation_config.json", ["repetition_penalty"], do_sample=False)
    assert cli.reply(model) == cli.reply(llama)
