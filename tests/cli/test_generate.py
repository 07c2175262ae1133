import json
import re

import pytest

SAMPLED = ("--temp", 2, "--seed", 5, "--ignore-eos", "-m", 30)


def turn(role, text):
    return f"<|im_start|>{role}\n{text}<|im_end|>\n"


def continuation(cli, model, text):
    return cli.reply(model, "--ignore-chat-template", "-p", text, *SAMPLED)


def ids(cli, model, *flags):
    return cli.batch(model, ["hello"], "--ignore-eos", "-m", 60, *flags)[0]["token_ids"]


def test_verbose_output_frames_the_reply(cli, llama):
    text = cli.output("generate", "--model", llama, "--ignore-eos")
    figures = (
        r"Prompt: 14 tokens, [\d.]+ tokens-per-sec\nGeneration: 100 tokens, [\d.]+ tokens-per-sec\n"
        r"Peak memory: [\d.]+ GB\n"
    )
    match = re.fullmatch(rf"={{10}}\n(.*)\n={{10}}\n{figures}", text, re.DOTALL)
    assert match[1] == cli.reply(llama, "--ignore-eos") == cli.reply(llama, "--ignore-eos", "--verbose", "F")


@pytest.mark.parametrize(
    ("flags", "rendered"),
    [
        ((), turn("user", "hello") + "<|im_start|>assistant\n"),
        (("-p", r"a\nb\tc"), turn("user", "a\nb\tc") + "<|im_start|>assistant\n"),
        (("--system-prompt", "Sé"), turn("system", "Sé") + turn("user", "hello") + "<|im_start|>assistant\n"),
        (("--prefill-response", "It is"), turn("user", "hello") + "<|im_start|>assistant\nIt is"),
        (
            ("--chat-template", "{{ a }} {{ messages[0].content }}", "--chat-template-config", '{"a": 7}'),
            "7 hello",
        ),
    ],
)
def test_flags_make_this_prompt(cli, llama, flags, rendered):
    assert cli.reply(llama, *flags, *SAMPLED) == continuation(cli, llama, rendered)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_prompt_comes_from_standard_input(cli, llama, encoding):
    piped = cli.reply(llama, "-p", "-", *SAMPLED, stdin="Grüß 🧵".encode(encoding))
    assert piped == cli.reply(llama, "-p", "Grüß 🧵", *SAMPLED)


def test_a_template_comes_from_a_file(cli, llama, tmp_path):
    (tmp_path / "own.jinja").write_text("Q: {{ messages[0].content }}\n")
    reply = cli.reply(llama, "--chat-template", tmp_path / "own.jinja", *SAMPLED)
    assert reply == continuation(cli, llama, "Q: hello")


def test_a_model_without_a_template_continues_text(cli, llama, base_model):
    assert cli.reply(base_model, *SAMPLED) == continuation(cli, llama, "hello")
    assert cli.reply(base_model, "--use-default-chat-template", *SAMPLED) == cli.reply(llama, *SAMPLED)
    assert "this model has none" in cli.error("generate", "--model", base_model, "--system-prompt", "x")


def test_stop_strings_match_at_any_offset(cli, llama):
    whole = cli.reply(llama, *SAMPLED)
    for start in range(3, 12):
        stop = whole[start : start + 3].replace("\0", "") or "?"
        assert cli.reply(llama, *SAMPLED, "--stop", "never", f"--stop={stop}") == whole.split(stop)[0]


def test_extra_end_tokens_are_ids_or_text(cli, llama):
    whole = ids(cli, llama)
    assert ids(cli, llama, "--extra-eos-token", whole[4]) == whole[: whole.index(whole[4]) + 1]
    assert ids(cli, llama, "--logit-bias", '{"1": 99}', "--extra-eos-token", "<|im_start|>", 0) == [1]


def test_end_tokens_can_be_ignored(cli, llama):
    flags = ("--logit-bias", '{"2": 99}', "-m", 3)
    assert cli.batch(llama, ["a"], *flags)[0]["token_ids"] == [2]
    assert cli.batch(llama, ["a"], *flags, "--ignore-eos")[0]["token_ids"] == [2, 2, 2]


def test_no_limit_runs_to_the_end_of_the_context_and_says_so(cli, llama):
    result = cli.run("generate", "--model", llama, "-m", -1, "--ignore-eos", "--context-size", 200)
    assert "Generation: 186 tokens" in result.stdout and "context is full" in result.stderr


def test_a_seed_repeats_and_no_seed_does_not(cli, llama):
    seeded = ids(cli, llama, "--temp", 2, "--seed", 1)
    assert (
        seeded
        == ids(cli, llama, "--temperature", 2, "--seed", 1)
        != ids(cli, llama, "--temp", 2, "--seed", -1)
    )
    assert ids(cli, llama, "--temp", 2) != ids(cli, llama, "--temp", 2)


@pytest.mark.parametrize("flags", ["--top-k 1", "--top-p 0.0001", "--min-p 1"])
def test_the_tightest_filter_is_greedy(cli, llama, flags):
    assert ids(cli, llama, "--temp", 2, *flags.split()) == ids(cli, llama)


def test_min_p_leaves_the_fewest_tokens_asked_for(cli, llama):
    common = ("--temp", 2, "--seed", 3)
    kept = ids(cli, llama, *common, "--min-p", 1, "--min-tokens-to-keep", 5)
    assert kept == ids(cli, llama, *common, "--top-k", 5)


def test_xtc_removes_the_top_choice(cli, llama):
    flags = ("--logit-bias", json.dumps({50: 60, 51: 40}), "--temp", 5, "--top-k", 2, "--seed", 1)
    assert 50 in ids(cli, llama, *flags)
    assert set(ids(cli, llama, *flags, "--xtc-probability", 1, "--xtc-threshold", 0.0001)) == {51}


@pytest.mark.parametrize("kind", ["repetition", "presence", "frequency"])
def test_penalties_look_at_the_reply_or_their_window(cli, llama, kind):
    penalty = (f"--{kind}-penalty", 1000)
    assert len(set(ids(cli, llama, *penalty))) == 60
    # The prompt holds token 1, which only a window sees.
    favoured = (*penalty, "--logit-bias", '{"1": 99}')
    assert ids(cli, llama, *favoured).count(1) == 1
    assert ids(cli, llama, *favoured, f"--{kind}-context-size", 0).count(1) == 0
    assert ids(cli, llama, *favoured, f"--{kind}-context-size", 1).count(1) == 30


def test_smollm2_answers(cli, real_model):
    assert "Paris" in cli.reply(real_model, "-p", "What is the capital of France?")
    assert "Paris" in cli.reply(real_model, "-p", "What is the capital of France?", "-q", "--q-bits", 8)


def test_gpt2_continues(cli, real_gpt2):
    assert cli.reply(real_gpt2, "-p", "Monday, Tuesday, Wednesday,", "-m", 3) == " Thursday, Friday"
