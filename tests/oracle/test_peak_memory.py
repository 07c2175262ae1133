"""On the CPU, peak memory is at most 1.15 times the weights, plus the cache in use, plus 200 MB.

Run with -s to see the figures.
"""

import re

import pytest

from random_checkpoint.recipes import FULL_SIZE_RECIPES
from random_checkpoint.writer import write_checkpoint

UNITS = {"kB": 1e3, "MB": 1e6, "GB": 1e9}
WORD = " the"  # One token in each of the vocabularies.
TOKENS = 512


def size(pattern, text):
    number, unit = re.search(pattern.format(r"([\d.]+) (.B)"), text).groups()
    return float(number) * UNITS[unit]


@pytest.fixture(scope="module")
def full_size(tmp_path_factory):
    folder = tmp_path_factory.mktemp("qwen3-0.6b")
    write_checkpoint(FULL_SIZE_RECIPES["qwen3"], folder, seed=0)
    return folder


@pytest.mark.parametrize("name", ["full_size", "real_model", "real_gpt2"])
@pytest.mark.parametrize("flags", [(), ("-q",)], ids=["float", "4-bit"])
def test_peak_memory(cli, request, name, flags):
    model = ("--model", request.getfixturevalue(name), "--device", "cpu", *flags)
    info = cli.output("info", *model)

    def check(command, cached_tokens, *arguments, text):
        peak = size("Peak memory: {}", cli.output(command, *model, *arguments, stdin=text))
        bound = 1.15 * size("Weights: +{}", info) + cached_tokens * size("{} a token", info) + 200e6
        print(f"{name} {' '.join(flags)} {command}: {peak / 1e6:.0f} MB of {bound / 1e6:.0f} allowed")
        assert peak <= bound

    check("generate", TOKENS + 16, "-p", "-", "--ignore-chat-template", "-m", 16, text=WORD * TOKENS)
    check("perplexity", TOKENS, "--data-path", "-", text=WORD * TOKENS * 3)
