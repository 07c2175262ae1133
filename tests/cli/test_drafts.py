"""Speculative decoding from the command line."""

import json
import re
import shutil
from pathlib import Path

import pytest

from model_files import TEXT, edit_json, read_json, read_tensors, write_tensors

DRAFTERS = sorted(folder.name for folder in (Path(__file__).parents[1] / "drafters").iterdir())
RUN = ("--threads", 1, "--prompt", TEXT[:300], "--max-tokens", 40, "--ignore-eos", "--temp", 1, "--seed", 3)


def generate(cli, model, *flags):
    """The text, the accepted drafts, all drafts and the rounds if there is a drafter, and the warnings."""
    result = cli.run("generate", "--model", model, *RUN, *flags)
    assert result.returncode == 0, result.stderr
    _, text, figures = result.stdout.split("==========\n")
    counts = re.search(r"Drafts: (\d+) of (\d+) accepted, in (\d+) rounds", figures)
    return text, counts and tuple(map(int, counts.groups())), result.stderr


@pytest.fixture
def with_mtp_head(copy_of, drafters):
    model = copy_of("qwen3_5")
    weights = model / "model.safetensors"
    write_tensors(weights, read_tensors(weights) | read_tensors(drafters / "qwen3_5-mtp" / weights.name))
    return model


@pytest.mark.parametrize("name", DRAFTERS)
@pytest.mark.parametrize("flags", [(), ("-q", "--q-group-size", 32, "--kv-bits", 8)])
def test_each_drafter_is_detected_and_leaves_the_text_alone(cli, goldens, drafters, name, flags):
    model = goldens / name.partition("-")[0]
    plain, _, usual_warnings = generate(cli, model, *flags)
    text, counts, warnings = generate(
        cli, model, *flags, "--draft-model", drafters / name, "--draft-block-size", 4
    )
    assert (text, warnings) == (plain, usual_warnings)
    _, drafted, rounds = counts
    assert rounds > 10 and 3 * (rounds - 3) <= drafted <= 3 * rounds


def test_a_models_own_head_is_read_in_place(cli, with_mtp_head, drafters):
    runs = [
        generate(cli, with_mtp_head, *flags, "--num-draft-tokens", 2)
        for flags in [
            ("--draft-kind", "mtp"),
            ("--draft-model", with_mtp_head),
            ("--draft-model", drafters / "qwen3_5-mtp"),
        ]
    ]
    assert runs[0] == runs[1] == runs[2] and runs[0][1][2] > 10 and runs[0][2] == ""


def test_convert_says_that_it_drops_the_head_and_the_original_still_drafts(cli, with_mtp_head, tmp_path):
    converted = tmp_path / "converted"
    assert (
        "mtp.* tensors are dropped"
        in cli.run("convert", "--model", with_mtp_head, "--mlx-path", converted).stderr
    )
    _, counts, warnings = generate(cli, converted, "--draft-kind", "mtp")
    assert counts is None and "no MTP head" in warnings
    assert generate(cli, converted, "--draft-model", with_mtp_head, "--num-draft-tokens", 2)[1][2] > 10


def test_a_model_accepts_all_of_its_own_drafts(cli, llama):
    text, (accepted, drafted, _), _ = generate(
        cli, llama, "--temp", 0, "--draft-model", llama, "--num-draft-tokens", 5
    )
    assert text == generate(cli, llama, "--temp", 0)[0] and accepted == drafted > 25


@pytest.mark.parametrize(("target", "rows"), [("llama", 384), ("padded", 320)])
def test_a_draft_models_table_may_be_padded_differently(cli, goldens, copy_of, target, rows):
    padded = copy_of("qwen3")
    tensors = read_tensors(padded / "model.safetensors")
    dtype, table = tensors["model.embed_tokens.weight"]
    tensors["model.embed_tokens.weight"] = dtype, table.take(range(384), axis=0, mode="wrap")
    write_tensors(padded / "model.safetensors", tensors)
    edit_json(padded / "config.json", vocab_size=384)
    model, draft = (goldens / target, padded) if rows == 384 else (padded, goldens / "llama")
    text, counts, warnings = generate(cli, model, "--draft-model", draft, "--num-draft-tokens", 2)
    assert (text, warnings) == (generate(cli, model)[0], "") and counts[2] > 10


def test_a_draft_model_with_other_tokens_is_left_out(cli, llama, model):
    tokenizer = read_json(model / "tokenizer.json")
    vocabulary = tokenizer["model"]["vocab"]
    vocabulary["a"], vocabulary["b"] = vocabulary["b"], vocabulary["a"]
    (model / "tokenizer.json").write_text(json.dumps(tokenizer))
    text, counts, warnings = generate(cli, llama, "--draft-model", model)
    assert (text, counts) == generate(cli, llama)[:2] and f"first at token {vocabulary['b']}" in warnings


def test_a_drafter_that_does_not_fit_gives_one_warning(cli, llama, drafters):
    text, counts, warnings = generate(
        cli, llama, "--draft-model", drafters / "gemma4-dflash_sliding", "--num-draft-tokens", 3
    )
    assert (text, counts) == generate(cli, llama)[:2]
    assert (
        warnings.count("\n") == 1
        and "num_target_layers is 5, but the model's number of layers is 2" in warnings
    )


def test_the_detected_kind_overrules_the_flag(cli, llama, drafters):
    _, counts, warnings = generate(
        cli, llama, "--draft-model", drafters / "llama-eagle3", "--draft-kind", "dflash"
    )
    assert counts is not None and "of the kind eagle3" in warnings


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--draft-kind", "medusa"), "not 'medusa'"),
        (("--draft-kind", "eagle3"), "needs a --draft-model"),
        (("--draft-kind", "ngram", "--draft-model", "x"), "leave out --draft-model"),
        (("--draft-kind", "ngram", "--draft-q-bits", 4), "--draft-q-bits has no effect"),
        (("--draft-kind", "mtp", "--draft-q-bits", 7), "not 7"),
        (("--num-draft-tokens", 3), "no effect without"),
        (("--draft-kind", "ngram", "--num-draft-tokens", 16), "from 1 to 15"),
        (("--draft-kind", "ngram", "--draft-block-size", 1), "from 2 to 16"),
        (
            ("--draft-kind", "ngram", "--draft-block-size", 4, "--num-draft-tokens", 3),
            "cannot be used together",
        ),
        (("--draft-model", "./absent"), "no folder"),
    ],
)
def test_wrong_flags_are_named(cli, llama, flags, message):
    assert message in cli.error("generate", "--model", llama, *flags)


def test_a_damaged_drafter_is_an_error(cli, llama, drafters, tmp_path):
    folder = shutil.copytree(drafters / "llama-eagle3", tmp_path / "drafter")
    edit_json(folder / "config.json", draft_vocab_size=64)
    assert "lm_head.weight" in cli.error("generate", "--model", llama, "--draft-model", folder)


def test_the_disk_cache_tells_drafters_apart(cli, llama, drafters, tmp_path):
    first = drafters / "llama-dflash_causal"
    second = shutil.copytree(first, tmp_path / "second")
    tensors = read_tensors(first / "model.safetensors")
    tensors["fc.weight"] = "BF16", tensors["fc.weight"][1][::-1]
    write_tensors(second / "model.safetensors", tensors)

    def finds_prefix(*flags):
        return "Cached:" in cli.output(
            "generate", "--model", llama, *RUN, "--cache-dir", tmp_path / "cache", *flags
        )

    assert [finds_prefix("--draft-model", folder) for folder in (first, second, first)] == [
        False,
        False,
        True,
    ]
    assert [finds_prefix(*flags) for flags in [(), ("--draft-kind", "ngram"), ("--draft-model", llama)]] == [
        False,
        True,
        True,
    ]


def test_chat_drafts(cli, llama):
    chat = ("chat", "--model", llama, "--threads", 1, "--max-tokens", 20, "--temp", 0)
    drafting = (*chat, "--draft-model", llama, "--num-draft-tokens", 3)
    assert cli.output(*drafting, stdin="Hello\nAgain\n") == cli.output(*chat, stdin="Hello\nAgain\n")
    assert re.search(
        r"\[drafts: ([1-9]\d*) of \1 accepted", cli.output(*drafting, "--verbose", "true", stdin="Hello\n")
    )


def test_bench_prices_a_round(cli, goldens, drafters):
    def bench(*flags):
        command = (
            "bench",
            "--model",
            goldens / "qwen3",
            "--draft-model",
            drafters / "qwen3-dflash",
            "--threads",
            1,
        )
        return cli.output(*command, "-p", 16, "-g", 64, "-n", 1, "-q", *flags)

    packed, floats = (
        json.loads(bench("--json", "--draft-block-size", 8, "--draft-q-bits", bits)) for bits in (4, 16)
    )
    assert packed["draft_kind"] == "dflash" and packed["weight_bytes"] < floats["weight_bytes"]
    drafts = packed["drafts"]
    assert 6 < drafts["drafts_per_round"] <= 7
    assert drafts["break_even_share"] == pytest.approx((drafts["round_cost"] - 1) / 7)
    assert "Break-even:" in bench()
