"""What all commands share: help, flags and loading."""

import re

import pytest

COMMANDS = ("generate", "chat", "convert", "perplexity", "bench", "info")


def test_help_lists_the_commands(cli):
    assert all(f"  {command} " in cli.output("--help") for command in COMMANDS)
    assert cli.run().returncode == 1
    assert re.fullmatch(r"treadle \d+\.\d+\.\d+\n", cli.output("--version"))


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_help(cli, command):
    text = cli.output(command, "--help")
    assert text.startswith(f"Usage: treadle {command}") and "Examples:" in text
    assert cli.output("help", command) == cli.output(command, "-h") == text


def test_a_mistyped_command_gets_a_suggestion(cli):
    assert "did you mean generate?" in cli.error("generat")
    assert "treadle --help" in cli.error("unravel")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--max-token 3", "did you mean --max-tokens?"),
        ("--max_tokens 3", "did you mean --max-tokens?"),
        ("stray", "no argument 'stray'"),
        ("--max-tokens", "--max-tokens needs a value"),
        ("--max-tokens many", "--max-tokens: expected a whole number, not 'many'"),
        ("--max-tokens 99999999999", "out of range"),
        ("--max-tokens 0", "max_tokens must not be 0"),
        ("--ignore-eos=1", "takes no value"),
        ("--verbose maybe", "expected true or false"),
        ("--temp 0,7", "--temp: expected a number"),
        ("--temp nan", "--temp: expected a number"),
        ("--temp -1", "temperature must not be negative"),
        ("--top-p 1.5", "top_p must be from 0 to 1"),
        ("--xtc-threshold 0.6", "xtc_threshold"),
        ("--logit-bias [1]", "--logit-bias: expected an object"),
        ('--logit-bias {"320":1}', "ids run from 0 to 319"),
        ("--chat-template-config [1]", "--chat-template-config: expected a JSON object"),
        ("--chat-template absent.jinja", "cannot open absent.jinja"),
        ("--extra-eos-token 320", "--extra-eos-token: there is no token 320"),
        ("--extra-eos-token several-tokens", "use --stop"),
        ("--device tpu", "use auto, cpu, cuda or reference"),
        ("--device cpu --kernels sse1", "portable"),
        ("--threads 0", "--threads: must be at least 1"),
        ("--max-num-seqs 200000000", "number of sequences must be from 1 to"),
        ("--q-bits 8", "--q-bits has no effect without --quantize"),
        ("-q --q-bits 7", "2, 3, 4, 5, 6 or 8 bits"),
        ("-q --q-group-size 48", "32, 64 or 128"),
        ("--memory-limit lots", "a size such as"),
        ("--context-size 5", "prompt is too long"),
        ("--ignore-chat-template --system-prompt x", "--system-prompt needs a chat template"),
        ("--ignore-chat-template --use-default-chat-template", "cannot be used together"),
        ("--prompt x --prompts-file y", "cannot be used together"),
        ("--prompt=", "the prompt is empty"),
        ("--stop=", "stop must not hold an empty string"),
    ],
)
def test_a_wrong_flag_is_named(cli, llama, flags, message):
    assert message in cli.error("generate", "--model", llama, *flags.split())


@pytest.mark.parametrize("flag", ["--prompt", "--system-prompt", "--prefill-response", "--stop"])
def test_text_must_be_utf8(cli, llama, flag):
    message = cli.error("generate", "--model", llama, flag, b"caf\xe9")
    assert "UTF-8" in message and flag[2:] in message


@pytest.mark.parametrize(
    "flags",
    [
        "--threads 1",
        "--threads 3",
        "--prefill-step-size 3",
        "--max-num-seqs 1",
        "--memory-limit 64MiB",
        "--cache-limit 0",
        "--context-size=128",
        "--deterministic",
        "--trust-remote-code",
    ],
)
def test_loading_flags_leave_the_reply_alone(cli, llama, flags):
    common = ("--device", "cpu", "--temp", 1, "--seed", 1, "-m", 40)
    assert cli.reply(llama, *common, *flags.split()) == cli.reply(llama, *common)


def test_info_lists_kernel_sets_that_all_run(cli, llama):
    text = cli.output("info")
    assert "CUDA:" in text and "Free memory:" in text
    for kernels in re.search(r"Kernel sets: +(.*)", text)[1].split(", "):
        assert f"{kernels} kernels" in cli.output(
            "info", "--model", llama, "--device=cpu", "--kernels", kernels
        )
    assert "without --model" in cli.error("info", "-q")


def test_info_describes_a_model(cli, llama):
    def rows(*flags):
        lines = cli.output("info", "--model", llama, "--device", "cpu", *flags).splitlines()
        return {label.strip(): value.strip() for label, value in (line.split(":", 1) for line in lines)}

    plain = rows()
    assert (plain["Family"], plain["Shape"]) == ("llama", "2 layers, width 64, vocabulary 320")
    assert (plain["Context"], plain["Chat template"]) == ("2048 tokens", "yes")
    assert rows("--context-size", 64)["Context"] == "64 tokens"
    assert float(rows("-q")["Weights"].split()[0]) < float(plain["Weights"].split()[0]) / 2
