"""The perplexity and bench commands."""

import json
import re

import pytest

from model_files import TEXT


def test_rows_are_cut_and_counted(cli, llama):
    whole = cli.scores(llama, TEXT)["tokens"] + 1
    assert cli.scores(llama, TEXT, "--sequence-length", 32, "--num-samples", -1)["tokens"] == whole // 32 * 31
    assert cli.scores(llama, TEXT, "--sequence-length", 32, "--num-samples", 2)["tokens"] == 62


def test_the_batch_size_changes_nothing_and_the_seed_picks_rows(cli, llama):
    def scores(*flags):
        return cli.scores(llama, TEXT, "--sequence-length", 17, "--num-samples", 5, "--device", "cpu", *flags)

    assert scores("--batch-size", 1) == scores("--batch-size", 3) == scores()
    assert scores("--seed", 1) == scores("--seed", 1) != scores()


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_a_text_scores_the_same_however_it_was_saved(cli, llama, tmp_path, encoding, newline):
    (tmp_path / "text").write_text(TEXT, encoding=encoding, newline=newline)
    output = cli.output("perplexity", "--model", llama, "--file", tmp_path / "text")
    assert output.startswith(f"Perplexity: {cli.scores(llama, TEXT)['perplexity']:.4f} ± ")


def test_divergence_grows_as_bits_go(cli, llama):
    same, fine, coarse = (
        cli.scores(llama, TEXT, "--reference-model", llama, *flags)
        for flags in ((), ("-q", "--q-bits", 8), ("-q",))
    )
    assert (same["kl_divergence"], same["same_top_token"]) == (0, 1)
    assert 0 < fine["kl_divergence"] < coarse["kl_divergence"] / 10
    assert coarse["reference_perplexity"] == pytest.approx(cli.scores(llama, TEXT)["perplexity"])
    assert (
        0
        < cli.scores(llama, TEXT, "--reference-device", "reference")["kl_divergence"]
        < fine["kl_divergence"]
    )
    assert "KL divergence: 0.0" in cli.output(
        "perplexity", "--model", llama, "--file", "-", "--kl-model", llama, stdin=TEXT
    )


def test_two_devices_are_compared_on_the_same_weights(cli, llama):
    compared = cli.scores(llama, TEXT, "-q", "--reference-device", "reference")
    alone = cli.scores(llama, TEXT, "-q", "--device", "reference")
    assert compared["reference_perplexity"] == pytest.approx(alone["perplexity"])


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        (b"", "", "needs at least 2"),
        (b"a\ncaf\xe9", "", "line 2 is not UTF-8"),
        (TEXT, "--file absent.txt", "cannot open absent.txt"),
        (TEXT, "--num-samples 0", "--num-samples"),
        (TEXT, "--sequence-length 1", "--sequence-length"),
        (TEXT, "--context-size 16", "--sequence-length is 512, but the context size is 16"),
        (TEXT, "--reference-device cpu --batch-size 2", "cannot be used together"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_perplexity_refuses(cli, llama, text, flags, message):
    assert message in cli.error("perplexity", "--model", llama, "--file", "-", *flags.split(), stdin=text)


def test_models_with_different_tokenizers_are_not_compared(cli, llama, real_gpt2):
    command = ("perplexity", "--model", llama, "--file", "-", "--reference-model", real_gpt2)
    assert "tokenise the text differently" in cli.error(*command, stdin=TEXT)


@pytest.mark.parametrize("prompt", [0, 20])
def test_bench_verifies_experts_after_an_untimed_prefix(cli, goldens, prompt):
    flags = ("-p", prompt, "-g", 4, "-b", 2, "--depth", 70, "-n", 1, "--verify", "--json")
    result = json.loads(cli.output("bench", "--model", goldens / "qwen3_moe", *flags))
    assert result["verified"] and 0 < result["verify_error"] < result["verify_bound"]


def test_bench_verifies_a_gemma_whose_layers_share_keys(cli, goldens):
    flags = ("-p", 40, "-g", 4, "-n", 1, "--verify", "--json")
    result = json.loads(cli.output("bench", "--model", goldens / "gemma4", *flags))
    assert result["verified"] and 0 < result["verify_error"] < result["verify_bound"]


def test_bench_reports_its_workload(cli, llama):
    flags = (
        "-p",
        20,
        "-g",
        6,
        "-b",
        3,
        "--depth",
        70,
        "-n",
        2,
        "--delay",
        0.01,
        "--temp",
        1,
        "--verify",
        "--json",
    )
    result = json.loads(cli.output("bench", "--model", llama, *flags))
    workload = [result[key] for key in ("prompt_tokens", "generation_tokens", "batch_size", "depth")]
    assert workload == [20, 6, 3, 70] and len(result["trials"]) == 2
    assert result["verified"] and 0 < result["verify_error"] < result["verify_bound"]
    assert result["bandwidth_share"] == pytest.approx(
        result["generation_gb_per_s"] / result["bandwidth_gb_per_s"]
    )
    assert min(result["prompt_tps"], result["generation_tps"], result["peak_memory_gb"]) > 0


def test_bench_runs_a_shape(cli):
    text = cli.output("bench", "--shape", "qwen3-0.6b", "-q", "-p", 2, "-g", 2, "-n", 1)
    assert re.search(r"Generation: +[\d.]+ tokens/s, [\d.]+ GB/s, \d+% of the measured bandwidth", text)
    assert "Peak memory:" in text


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--shape loom", "qwen3-0.6b"),
        ("--shape qwen3-8b --model x", "cannot be used together"),
        ("--shape qwen3-8b --memory-limit 1GB", "quantise it with -q"),
        ("-p 0 -g 0", "nothing to time"),
        ("-p 2000000000 -g 2000000000", "more than any context"),
        ("-b 4 --max-num-seqs 2", "below the batch size"),
        ("--delay -1", "--delay"),
        ("--temp -1", "temperature"),
    ],
)
def test_bench_refuses(cli, flags, message):
    assert message in cli.error("bench", *flags.split())
