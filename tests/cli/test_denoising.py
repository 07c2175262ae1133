"""Diffusion models on the command line."""

import json
import re
import shutil
import time
from contextlib import closing

import pytest

from model_files import edit_json
from scripted import write_scripted_model
from scripted_diffusion import ENDLESS, make_masked
from terminal import Terminal

GEMMA, LLADA, NEMOTRON = FAMILIES = ("diffusion_gemma", "llada2_moe", "nemotron_labs_diffusion")
USUAL = ("--generation-mode", "diffusion", "--seed", 3, "--temp", 1, "--ignore-eos", "--device", "cpu")
PIECES = ["The ", "weaver ", "presses ", "the ", "treadle ", "and ", "then ", "rests."]
SETTINGS = {
    GEMMA: {"diffusion_sampler": "confidence-threshold", "diffusion_min_canvas_length": 2},
    LLADA: {"block_length": 8, "threshold": 0.5, "editing_threshold": 0.6, "max_post_steps": 3},
    NEMOTRON: {"diffusion_sampler": "fixed", "num_to_transfer": 3, "threshold": 0.1},
}


def flags_for(settings):
    return [word for name, value in settings.items() for word in ("--" + name.replace("_", "-"), value)]


@pytest.fixture
def scripted(tmp_path):
    return make_masked(write_scripted_model(tmp_path, PIECES))


@pytest.mark.parametrize("family", FAMILIES)
def test_flags_and_lines_of_a_file_mean_the_same(cli, diffusion_goldens, family):
    model, settings = diffusion_goldens / family, SETTINGS[family]
    usual, tuned = cli.batch(model, ["Hello", {"prompt": "Hello", **settings}], "-m", 30, *USUAL)
    assert usual["text"] != tuned["text"]
    assert cli.reply(model, "-p", "Hello", "-m", 30, *USUAL, *flags_for(settings)) == tuned["text"]


@pytest.mark.parametrize(
    ("family", "file", "keys", "settings"),
    [
        (GEMMA, "generation_config.json", {"max_denoising_steps": 2}, {"max_denoising_steps": 2}),
        (
            GEMMA,
            "generation_config.json",
            {"diffusion_stopping_config": {"stability_threshold": 0, "confidence_threshold": 100}},
            {"max_denoising_steps": 1},
        ),
        (
            LLADA,
            "config.json",
            {"default_block_length": 8, "default_diffusion_threshold": 0.5},
            {"block_length": 8, "threshold": 0.5},
        ),
        (NEMOTRON, "config.json", {"default_diffusion_steps": 2}, {"max_denoising_steps": 2}),
    ],
)
def test_defaults_come_from_the_checkpoint(cli, diffusion_goldens, tmp_path, family, file, keys, settings):
    model = diffusion_goldens / family
    edited = shutil.copytree(model, tmp_path / family)
    edit_json(edited / file, **keys)
    assert (
        cli.reply(edited, *USUAL)
        == cli.reply(model, *USUAL, *flags_for(settings))
        != cli.reply(model, *USUAL)
    )


@pytest.mark.parametrize(
    ("family", "file", "key", "value"),
    [
        (GEMMA, "config.json", "canvas_length", 0),
        (GEMMA, "generation_config.json", "t_max", -1),
        (LLADA, "config.json", "mask_token_id", 320),
        (LLADA, "config.json", "default_diffusion_threshold", 2),
        (NEMOTRON, "config.json", "default_generation_mode", "fast"),
        (NEMOTRON, "config.json", "default_diffusion_sampler", "best"),
    ],
)
def test_a_bad_default_is_named(cli, diffusion_goldens, tmp_path, family, file, key, value):
    edited = shutil.copytree(diffusion_goldens / family, tmp_path / family)
    edit_json(edited / file, **{key: value})
    assert key.removeprefix("default_") in cli.error("generate", "--model", edited, *USUAL)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_converted_model_says_what_one_quantised_on_loading_does(cli, diffusion_goldens, tmp_path, family):
    model = diffusion_goldens / family
    converted = cli.convert(model, tmp_path / "mlx", "-q")
    assert cli.reply(converted, *USUAL) == cli.reply(model, "-q", *USUAL)
    assert (converted / "linear_spec_lora").is_dir() == (family == NEMOTRON)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_saved_prompt_changes_no_answer(cli, diffusion_goldens, tmp_path, family):
    model, start, file = diffusion_goldens / family, "It is raining there. " * 20, tmp_path / "saved"
    cli.output("cache-prompt", "--model", model, "-p", start, "--prompt-cache-file", file, "--device", "cpu")
    resumed = cli.run("generate", "--prompt-cache-file", file, "-p", "Hello", *USUAL)
    assert re.search(r"Cached: \d{3} tokens", resumed.stdout) and not resumed.stderr, resumed
    assert cli.reply(model, "-p", start + "Hello", *USUAL) in resumed.stdout


def test_what_cannot_be_honoured_is_refused_by_name(cli, diffusion_goldens, llama):
    generate = ("generate", "--model", diffusion_goldens / LLADA)
    for flags, name in [
        (("--draft-model", llama), "--draft-model"),
        (("--draft-kind", "ngram"), "--draft-kind"),
        (("--repetition-penalty", 1.2), "repetition_penalty"),
        (("--json-schema", "{}"), "schema"),
        (("--diffusion-full-canvas",), "diffusion_full_canvas"),
        (("--threshold", 2), "threshold"),
    ]:
        assert name in cli.error(*generate, *flags)
    assert "block_length" in cli.error("generate", "--model", llama, "--block-length", 8)
    assert "diffusion flags" in cli.error("serve", "--port", 0, "--model", llama, "--block-length", 8)


def test_info_lists_the_modes_with_the_default_first(cli, diffusion_goldens):
    output = cli.output("info", "--model", diffusion_goldens / NEMOTRON)
    assert re.search(r"Generation modes: +ar, diffusion, linear_speculative\n", output)


@pytest.mark.parametrize("family", FAMILIES)
def test_bench_prices_a_step_and_verifies_it(cli, diffusion_goldens, family):
    work = ("-p", 40, "-g", 24, "-b", 2, "-n", 1, "--generation-mode", "diffusion", "--verify", "--json")
    result = json.loads(cli.output("bench", "--model", diffusion_goldens / family, *work))
    assert result["verified"] and min(result["denoising_step_ms"], result["plain_pass_ms"]) > 0


def test_chat_answers_each_turn(cli, scripted):
    assert cli.output("chat", "--model", scripted, stdin="one\ntwo\n") == 2 * ("".join(PIECES) + "\n")


def test_ctrl_c_does_not_wait_for_the_block(cli, scripted):
    command = cli.command(
        "chat", "--model", scripted, "--verbose", "true", "--block-length", 256, *flags_for(ENDLESS)
    )
    with closing(Terminal(command)) as terminal:
        terminal.prompt()
        terminal.type("Hello\r")
        terminal.until("Hello.*\n")
        time.sleep(0.3)
        terminal.type("\x03")
        assert "0 generated" in terminal.prompt()


def test_a_terminal_shows_the_block_resolving_in_place(cli, scripted):
    flags = ("--model", scripted, "-p", "Hi", "--block-length", 6, "--diffusion-show-unmasking")
    with closing(Terminal(cli.command("generate", *flags))) as terminal:
        output = terminal.until("Peak memory")
    # A frame saves the cursor, draws below it and puts it back, and whatever comes next erases it.
    frame = r"\x1b\[J(?:\x1bD)+(?:\x1bM)+\x1b7.*?\n(.*?)\x1b\[0m.*?\x1b8(?=\x1b\[J)"
    frames = re.findall(frame, output, re.DOTALL)
    assert frames[:4] == ["".join(PIECES[:count]) + "░░" * (4 - count) for count in range(1, 5)]
    assert frames[4] == "treadle " + "░░" * 5
    left = re.sub(frame, "", output, flags=re.DOTALL).replace("\x1b[J", "")
    assert left.startswith(f"==========\r\n{''.join(PIECES)}\r\n==========")

    piped = cli.run("generate", *flags)
    assert "not a terminal" in piped.stderr and "\x1b" not in piped.stdout
