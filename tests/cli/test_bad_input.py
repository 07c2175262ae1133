"""Each fault gives one line that names the file or field and what to do, and leaves nothing behind."""

import json
import resource
import signal
import subprocess
import time

import numpy as np
import pytest

from model_files import TEXT, edit_json, read_tensors, write_tensors

SHARD = "model-00002-of-00002.safetensors"
TERABYTE = 10**12


def cut(length):
    return lambda model: (model / SHARD).write_bytes((model / SHARD).read_bytes()[:length])


def write(name, text):
    return lambda model: (model / name).write_text(text)


def claim_a_terabyte(model):
    header = json.dumps(
        {"huge": {"dtype": "U8", "shape": [TERABYTE], "data_offsets": [0, TERABYTE]}}
    ).encode()
    (model / SHARD).write_bytes(len(header).to_bytes(8, "little") + header)


def configure(*remove, **changes):
    return lambda model: edit_json(model / "config.json", remove, **changes)


FAULTS = {
    "missing shard": (lambda model: (model / SHARD).unlink(), f"{SHARD} is missing", "download it"),
    "cut-off data": (cut(-1), f"{SHARD} is cut off", "download it again"),
    "cut-off header": (cut(20), f"{SHARD} is cut off", "download it again"),
    "empty shard": (cut(0), f"{SHARD} is cut off", "download it again"),
    "web page": (write(SHARD, "<!DOCTYPE html>"), f"{SHARD} is not a safetensors", "download it again"),
    "LFS pointer": (write(SHARD, "version 1\noid sha256:0\n"), SHARD, "git lfs pull"),
    "wrong shape": (configure(intermediate_size=96), "gate_proj.weight' has the shape [64, 128]", "check"),
    "missing tensor": (configure(tie_word_embeddings=False), "'lm_head.weight'", "check"),
    "architecture": (configure(model_type="loom"), "config.json: 'model_type'", "llama"),
    "RoPE type": (configure(rope_scaling={"type": "twill", "factor": 2}), "'rope_scaling.type'", "yarn"),
    "missing field": (configure("hidden_size"), "config.json: 'hidden_size' is missing", "whole number"),
    "wrong type": (configure(rope_theta="big"), "config.json: 'rope_theta'", "must be"),
    "other quantiser": (configure(quantization_config={"quant_method": "loom"}), "quant_method", "use"),
    "cut-off config": (write("config.json", '{\n"a": 1,'), "config.json: invalid JSON at line 2", "mend"),
    "no config": (lambda model: (model / "config.json").unlink(), "config.json is missing", "give"),
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("command", ["generate", "chat", "convert", "perplexity --file -", "bench", "info"])
def test_a_broken_checkpoint(cli, copy_of, tmp_path, command, fault):
    model = copy_of("qwen2")
    spoil, cause, advice = FAULTS[fault]
    spoil(model)
    message = cli.error(*command.split(), "--model", model, stdin=TEXT, cwd=tmp_path)
    assert cause in message and advice in message
    assert list(tmp_path.iterdir()) == [model]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (
            lambda model: (model / SHARD).write_bytes(TERABYTE.to_bytes(8, "little") + b"{}"),
            "not a safetensors",
        ),
        (claim_a_terabyte, "is cut off"),
        (configure(vocab_size=2**28, hidden_size=1024), "has the shape"),
    ],
    ids=["header", "tensor", "config"],
)
def test_a_claim_of_a_terabyte_is_refused_in_little_memory_and_time(cli, copy_of, spoil, cause):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (100_000_000,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (2, 2))

    model = copy_of("qwen2")
    spoil(model)
    assert cause in cli.error("generate", "--model", model, "--device", "cpu", "--threads", 1, preexec_fn=cap)


@pytest.mark.parametrize("name", ["tokenizer.json", "tokenizer_config.json", "generation_config.json"])
def test_a_cut_off_companion_file(cli, model, name):
    (model / name).write_bytes((model / name).read_bytes()[:50])
    assert f"{model / name}" in cli.error("generate", "--model", model)


def replacing(times, content):
    return [{"type": "Replace", "pattern": {"String": "e"}, "content": content}] * times


@pytest.mark.parametrize(
    ("part", "key", "steps", "cause"),
    [
        ("normalizer", "normalizers", replacing(50, "ee"), "more than 32 times as long"),
        ("decoder", "decoders", replacing(50, "ee"), "more than 32 times as long"),
        ("normalizer", "normalizers", replacing(1, "e" * 65), "longer than 64 bytes"),
        ("pre_tokenizer", "pretokenizers", [{"type": "ByteLevel"}] * 50, "at most 3 steps"),
        ("pre_tokenizer", "pretokenizers", [{"type": "Whitespace"}] * 1001, "more than 1000 steps"),
    ],
)
def test_a_tokenizer_whose_steps_would_fill_the_memory(cli, model, part, key, steps, cause):
    edit_json(model / "tokenizer.json", **{part: {"type": "Sequence", key: steps}})
    assert cause in cli.error("generate", "--model", model)


def test_the_limit_on_json_values_spares_a_tokenizers_merges(cli, model):
    """Gemma's, the largest, has 515,000."""
    path = model / "tokenizer.json"
    bpe = json.loads(path.read_text())["model"]
    expected = cli.reply(model, "-m", 4)
    edit_json(path, model=bpe | {"merges": bpe["merges"] + bpe["merges"][-1:] * 1_400_000})
    assert isinstance(bpe["merges"][0], list) and cli.reply(model, "-m", 4) == expected


def test_no_model_there(cli, model, tmp_path):
    assert "there is no folder" in cli.error("generate", "--model", tmp_path / "absent")
    assert "give the folder" in cli.error("generate", "--model", model / "config.json")
    (model / "tokenizer.json").unlink()
    assert "no tokenizer.json" in cli.error("generate", "--model", model)


def test_weights_that_are_not_numbers(cli, model):
    tensors = read_tensors(model / "model.safetensors")
    write_tensors(
        model / "model.safetensors", tensors | {"model.norm.weight": ("F32", np.full(64, np.nan, "<f4"))}
    )
    assert "not finite" in cli.error("generate", "--model", model)


@pytest.mark.parametrize("command", ["generate", "chat"])
@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("\n{% if %}", "chat_template.jinja:2: "),
        ("{% for message in messages %}", "chat_template.jinja:1: "),
        ("{{ raise_exception('no weaving') }}", "chat_template.jinja:1: no weaving"),
        ("{# nothing #}", "renders nothing"),
    ],
)
def test_a_broken_template(cli, model, command, template, message):
    (model / "chat_template.jinja").write_text(template)
    assert message in cli.error(command, "--model", model, stdin="hello\n")


def test_a_broken_template_spoils_only_conversations(cli, llama, model):
    edit_json(model / "tokenizer_config.json", chat_template="{{ 1 +")
    message = cli.error("generate", "--model", model)
    assert "tokenizer_config.json" in message and "--chat-template" in message
    assert "broken" in cli.output("info", "--model", model)
    assert cli.reply(model, "--ignore-chat-template") == cli.reply(llama, "--ignore-chat-template")


def test_a_model_above_the_memory_limit(cli, llama):
    message = cli.error("generate", "--model", llama, "--memory-limit", "100kB")
    assert "the memory limit is 100.0 kB" in message and "raise --memory-limit" in message


def widen_vocabulary(model, rows):
    """Gives a model with tied embeddings a table of zeros, which takes no room on the disk."""
    tensors = read_tensors(model / "model.safetensors")
    del tensors["model.embed_tokens.weight"]
    write_tensors(model / "model-rest.safetensors", tensors)
    (model / "model.safetensors").unlink()
    entry = {"dtype": "F32", "shape": [rows, 64], "data_offsets": [0, rows * 256]}
    header = json.dumps({"model.embed_tokens.weight": entry}).encode()
    with (model / "model-table.safetensors").open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        file.truncate(8 + len(header) + rows * 256)
    edit_json(model / "config.json", vocab_size=rows)


def limit(kind, size):
    return lambda: resource.setrlimit(kind, (size, size))


def test_an_allocation_that_fails(cli, copy_of):
    model = copy_of("qwen3")
    widen_vocabulary(model, 1 << 23)
    flags = ("--model", model, "--device", "cpu", "--threads", 2)
    assert "memory" in cli.error("generate", *flags, preexec_fn=limit(resource.RLIMIT_AS, 1 << 30))


@pytest.mark.parametrize("size", [100, 50_000])
def test_a_full_disk_during_convert(cli, llama, tmp_path, size):
    result = cli.run("convert", "--model", llama, cwd=tmp_path, preexec_fn=limit(resource.RLIMIT_FSIZE, size))
    [message] = [line for line in result.stderr.splitlines() if not line.startswith("Converting")]
    assert "cannot write mlx_model" in message and "free some space" in message
    assert result.returncode == 1 and not any(tmp_path.iterdir())


@pytest.mark.parametrize("flags", [(), ("--prompts-file", "-", "--verbose", "false")])
def test_a_full_disk_behind_standard_output(cli, llama, flags):
    with open("/dev/full", "wb") as full:
        message = cli.error("generate", "--model", llama, *flags, stdin='"a"\n' * 2000, stdout=full)
    assert "cannot write to standard output: No space left" in message


def signal_convert(cli, model, output, number, disposition):
    widen_vocabulary(model, 1 << 20)
    output.mkdir()
    command = cli.command("convert", "--model", model, "-q", "--threads", 1)
    options = {"cwd": output, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        command, preexec_fn=lambda: signal.signal(number, disposition), **options
    ) as process:
        while process.poll() is None and not any(output.iterdir()):
            time.sleep(0.001)
        process.send_signal(number)
        return process.communicate()[1], process.returncode


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_an_interrupted_convert_leaves_nothing(cli, copy_of, tmp_path, number):
    messages, status = signal_convert(cli, copy_of("qwen3"), tmp_path / "out", number, signal.SIG_DFL)
    assert status == 1 and "interrupted; mlx_model was not written" in messages
    assert not any((tmp_path / "out").iterdir())


def test_convert_under_nohup_outlives_the_terminal(cli, copy_of, tmp_path):
    _, status = signal_convert(cli, copy_of("qwen3"), tmp_path / "out", signal.SIGHUP, signal.SIG_IGN)
    assert status == 0 and (tmp_path / "out" / "mlx_model" / "config.json").exists()
