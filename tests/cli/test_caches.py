import json
import re
import shutil
import struct
from pathlib import Path

import pytest

from model_files import TEXT, read_tensors, write_tensors

SAMPLED = ("--temp", 2, "--seed", 5, "--ignore-eos", "-m", 20)
STORED = Path(__file__).parent / "stored"


def save(cli, model, path, *flags, text=TEXT):
    cli.output("cache-prompt", "--model", model, "-p", "-", "--prompt-cache-file", path, *flags, stdin=text)
    return path


def answer(cli, *flags):
    """The reply, and the share of the prompt that came from a cache."""
    output = cli.output("generate", *flags, *SAMPLED)
    cached = re.search(r"^Cached: (\d+)", output, re.MULTILINE)
    prompt = re.search(r"^Prompt: (\d+)", output, re.MULTILINE)
    return output.split("==========")[1], int(cached[1]) / int(prompt[1]) if cached else 0


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("llama", ()),
        ("llama", ("-q", "--system-prompt", "Be brief.", "--kv-bits", 4)),
        ("llama", ("--ignore-chat-template", "--max-kv-size", 100)),
        ("mistral", ()),
        ("qwen3_5", ()),
    ],
)
def test_a_saved_prompt_gives_the_cold_reply(cli, goldens, tmp_path, name, flags):
    path = save(cli, goldens / name, tmp_path / "saved", *flags)
    cold, none = answer(cli, "--model", goldens / name, "-p", TEXT + "Why?", *flags)
    warm, share = answer(cli, "--prompt-cache-file", path, "-p", "Why?")
    assert warm == cold
    assert none == 0 and share > 0.9


def test_a_saved_prompt_refuses_another_model_or_other_flags(cli, llama, model, tmp_path):
    path = save(cli, llama, tmp_path / "saved", "--kv-bits", 8)
    assert answer(cli, "--prompt-cache-file", path, "--model", model)[1] > 0.9, "a copy is the same model"
    tensors = read_tensors(model / "model.safetensors")
    dtype, norm = tensors["model.norm.weight"]
    write_tensors(model / "model.safetensors", tensors | {"model.norm.weight": (dtype, norm + 1)})
    assert "another model" in cli.error("generate", "--prompt-cache-file", path, "--model", model)
    assert "--kv-bits" in cli.error("generate", "--prompt-cache-file", path, "--kv-bits", 4)
    assert "--quantize" in cli.error("generate", "--prompt-cache-file", path, "-q")


def test_other_kernels_read_the_prompt_again(cli, llama, tmp_path):
    path = save(cli, llama, tmp_path / "saved", "--device", "reference")
    result = cli.run(
        "generate", "--prompt-cache-file", path, "--device", "cpu", "--verbose", "false", *SAMPLED
    )
    assert "read again" in result.stderr
    assert result.stdout == cli.reply(llama, "-p", TEXT, "--device", "cpu", *SAMPLED) + "\n"


def pages_of(path):
    data = path.read_bytes()
    description, tokens = struct.unpack_from("<QQ", data, 16)
    start = 32 + description + 4 * tokens + 8
    first_item = json.loads(data[32 : 32 + description])["items"][0]
    return data[start : start + first_item[3]]


@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("version-1", "goldens/llama"),
        ("version-1-gemma4", "media_goldens/gemma4"),
        ("version-1-qwen3_5", "media_goldens/qwen3_5"),
    ],
)
def test_files_of_every_released_version_open_and_are_reused(cli, goldens, tmp_path, name, model):
    path = STORED / f"{name}.treadle-kv"
    model, device = goldens.parent / model, ("--device", "reference")
    flags = ("--model", model, *device)
    cold, _ = answer(cli, "-p", "The loom holds warp and weft.", *flags)
    saved, saved_share = answer(cli, "--prompt-cache-file", path, "-p", " and weft.", *flags)
    shutil.copy(path, tmp_path)
    tiered, tiered_share = answer(cli, "--cache-dir", tmp_path, "-p", "The loom holds warp and weft.", *flags)
    assert saved == tiered == cold

    fresh = save(cli, model, tmp_path / "fresh", *device, text="The loom holds warp")
    if pages_of(fresh) != pages_of(path):
        pytest.skip(
            "this machine's mathematical library rounds otherwise, so the text was rightly read again"
        )
    assert saved_share == tiered_share > 0.5


def test_a_shard_of_encoders_counts_for_images_and_not_for_text(cli, goldens, tmp_path):
    """The first release read no encoders, so its files know nothing of such a shard."""
    model = shutil.copytree(goldens.parent / "media_goldens" / "qwen3_5", tmp_path / "model")
    tensors = read_tensors(model / "model.safetensors")
    (model / "model.safetensors").unlink()
    tower = {name: tensors.pop(name) for name in list(tensors) if "visual." in name}
    write_tensors(model / "model-00001-of-00002.safetensors", tensors)
    write_tensors(model / "model-00002-of-00002.safetensors", tower)
    flags = ("--model", model, "--cache-dir", tmp_path / "cache")
    prompts = [("-p", TEXT), ("--image", model / "image0.png")]

    def shares():
        return [answer(cli, *flags, *prompt)[1] for prompt in prompts]

    shares()
    assert min(shares()) > 0.8
    name, (dtype, values) = tower.popitem()
    write_tensors(model / "model-00002-of-00002.safetensors", tower | {name: (dtype, values + 1)})
    text, image = shares()
    assert text > 0.8 and image < 0.2


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: data[:-5], "damaged or cut off"),
        (lambda data: data[:-99] + bytes([data[-99] ^ 1]) + data[-98:], "damaged or cut off"),
        (lambda data: data[:50] + b"?" + data[51:], "damaged or cut off"),
        (lambda data: data[:12] + b"\x09" + data[13:], "version 9"),
        (lambda data: b"", "not a Treadle prompt cache"),
    ],
)
def test_a_bad_file_is_named(cli, llama, tmp_path, spoil, message):
    path = save(cli, llama, tmp_path / "saved")
    path.write_bytes(spoil(path.read_bytes()))
    error = cli.error("generate", "--prompt-cache-file", path)
    assert message in error and str(path) in error


def test_a_path_that_cannot_be_written_leaves_nothing(cli, llama, tmp_path):
    flags = ("cache-prompt", "--model", llama, "-p", TEXT, "--prompt-cache-file")
    assert "absent" in cli.error(*flags, tmp_path / "absent" / "saved")
    assert "cache limit" in cli.error(*flags, tmp_path / "saved", "--cache-limit", 0)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("name", ["llama", "mistral", "qwen3_5"])
def test_the_disk_tier_is_keyed_on_the_settings(cli, goldens, tmp_path, name):
    flags = ("--model", goldens / name, "-p", TEXT, "--cache-dir", tmp_path / "cache")
    cold, none = answer(cli, *flags)
    warm, share = answer(cli, *flags)
    assert warm == cold
    assert none == 0 and share > 0.9
    for other in [("-q",), ("--kv-bits", 8), ("--max-kv-size", 30), ("--device", "reference")]:
        assert answer(cli, *flags, *other)[1] == 0
    assert answer(cli, *flags)[1] == share


@pytest.mark.parametrize("name", ["llama", "mistral", "gpt_oss", "qwen3_5"])
def test_fewer_kv_bits_cost_more_and_a_late_start_costs_nothing(cli, goldens, name):
    def divergence(*flags):
        return cli.scores(goldens / name, TEXT, "--reference-model", goldens / name, *flags)["kl_divergence"]

    costs = [divergence("--kv-bits", bits) for bits in (8, 4, 3.5, 2)]
    assert 0 < costs[0] < costs[1] < costs[3] and costs[0] < costs[2] < costs[3]
    assert divergence("--kv-bits", 2, "--quantized-kv-start", 512) == 0


@pytest.mark.parametrize("packing", [(), ("--kv-bits", 8)])
def test_a_rolling_window_keeps_the_start_and_the_end(cli, llama, packing):
    def reply(text, *flags):
        return cli.reply(llama, "--ignore-chat-template", "-p", text, *packing, *SAMPLED, *flags)

    rolling = ("--max-kv-size", 20)
    # Each of the two layers reaches back 16 tokens, so digits far from both ends cannot matter.
    assert reply("1234" + "5" * 150 + "6" * 60, *rolling) == reply("1234" + "7" * 150 + "6" * 60, *rolling)
    assert reply("1234" + "5" * 150 + "6" * 60, *rolling) != reply("8888" + "5" * 150 + "6" * 60, *rolling)
    assert reply("1234", "--max-kv-size", 200) == reply("1234")
    assert len(reply("1234", *rolling, "-m", 3000)) > 2048, "it goes on past the trained context"


@pytest.mark.parametrize(
    ("name", "flags", "message"),
    [
        ("gpt2", ("--max-kv-size", 100), "learned positions"),
        ("llama", ("--max-kv-size", 4), "--max-kv-size"),
        ("llama", ("--kv-bits", 7), "--kv-bits"),
        ("llama", ("--kv-bits", 3.25), "steps of 0.5"),
        ("llama", ("--kv-bits", 3.5, "--kv-quant-scheme", "uniform"), "uniform"),
        ("llama", ("--kv-bits", 4, "--kv-quant-scheme", "other"), "--kv-quant-scheme"),
        ("llama", ("--kv-bits", 4, "--kv-group-size", 64), "head_dim of 32"),
        ("llama", ("--kv-group-size", 32), "without --kv-bits"),
        ("llama", ("--cache-dir-limit", "1GB"), "without --cache-dir"),
        ("llama", ("--cache-dir", "/dev/null/cache"), "cache folder"),
    ],
)
def test_settings_that_cannot_work_are_refused(cli, goldens, name, flags, message):
    assert message in cli.error("generate", "--model", goldens / name, *flags)
