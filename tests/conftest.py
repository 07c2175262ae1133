"""Fixtures shared by the Python tests. Each but `cli` gives a pathlib.Path."""

import json
import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent


def hub_cache():
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    home = Path(os.environ.get("HF_HOME") or user_cache / "huggingface")
    cache = os.environ.get("HF_HUB_CACHE") or os.environ.get("HUGGINGFACE_HUB_CACHE") or home / "hub"
    return Path(cache).expanduser()


def fetch(treadle, model_id):
    """The model's folder in the Hugging Face cache, which `treadle info` fills."""
    result = subprocess.run([treadle, "info", "--model", model_id], capture_output=True, text=True)
    repository = hub_cache() / f"models--{model_id.replace('/', '--')}"
    reference = repository / "refs" / "main"
    if result.returncode == 0:
        return repository / "snapshots" / reference.read_text()
    problem = f"{model_id} is not available: {result.stderr.strip()}"
    # Only a failed download excuses a test; a model that is there and does not load is a fault.
    if os.environ.get("TREADLE_REQUIRE_REAL_MODELS") == "1" or "cannot download" not in result.stderr:
        pytest.fail(problem, pytrace=False)
    pytest.skip(problem)


@pytest.fixture(scope="session")
def treadle():
    program = ROOT / (os.environ.get("TREADLE_BUILD") or "build") / "treadle"
    if not program.is_file():
        pytest.fail(f"{program} is not built; run scripts/test.sh", pytrace=False)
    return program


@pytest.fixture(scope="session")
def goldens():
    return ROOT / "tests" / "goldens"


@pytest.fixture(scope="session")
def drafters():
    return ROOT / "tests" / "drafters"


@pytest.fixture(scope="session")
def diffusion_goldens():
    return ROOT / "tests" / "diffusion"


@pytest.fixture(scope="session")
def real_model(treadle):
    return fetch(treadle, "HuggingFaceTB/SmolLM2-135M-Instruct")


@pytest.fixture(scope="session")
def real_gpt2(treadle):
    return fetch(treadle, "openai-community/gpt2")


@pytest.fixture(scope="session")
def real_smolvlm(treadle):
    return fetch(treadle, "HuggingFaceTB/SmolVLM-256M-Instruct")


class Cli:
    """Runs the program, with arguments of any type."""

    def __init__(self, program):
        self.program = program

    def command(self, *arguments):
        return [self.program, *(part if isinstance(part, bytes) else str(part) for part in arguments)]

    def run(self, *arguments, stdin=b"", **options):
        """Output is decoded strictly, so every test also checks that it is UTF-8."""
        data = stdin.encode() if isinstance(stdin, str) else stdin
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "timeout": 1800} | options
        result = subprocess.run(self.command(*arguments), input=data, **options)
        result.stdout, result.stderr = (result.stdout or b"").decode(), result.stderr.decode()
        return result

    def output(self, *arguments, **options):
        result = self.run(*arguments, **options)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def error(self, *arguments, **options):
        """The message of a failure, which must be one line and the only output."""
        result = self.run(*arguments, **options)
        assert (result.returncode, result.stdout) == (1, ""), result.stderr
        assert result.stderr.startswith("treadle: error: ") and result.stderr.count("\n") == 1, result.stderr
        return result.stderr

    def reply(self, model, *arguments, **options):
        text = self.output("generate", "--model", model, "--verbose", "false", *arguments, **options)
        return text.removesuffix("\n")

    def batch(self, model, lines, *arguments):
        prompts = "".join(json.dumps(line) + "\n" for line in lines)
        output = self.output("generate", "--model", model, "--prompts-file", "-", *arguments, stdin=prompts)
        return [json.loads(line) for line in output.split("\n")[:-1]]

    def scores(self, model, text, *arguments):
        command = ("perplexity", "--model", model, "--data-path", "-", "--json", *arguments)
        return json.loads(self.output(*command, stdin=text))

    def convert(self, source, target, *arguments):
        self.output("convert", "--hf-path", source, "--mlx-path", target, *arguments)
        return target


@pytest.fixture(scope="session")
def cli(treadle):
    return Cli(treadle)
