"""Scripts for mlx-lm, those of its README among them, do the same with `treadle` in their imports."""

import importlib
import inspect
import re
from importlib.metadata import metadata

import mlx.core as mx
import mlx_lm
import pytest

README = re.findall(r"```python\n(from mlx_lm .*?)```", metadata("mlx-lm").get_payload(), re.DOTALL)

PRELUDE = """
from mlx_lm import batch_generate, generate, load, stream_generate
from mlx_lm.models.cache import make_prompt_cache
from mlx_lm.sample_utils import make_logits_processors, make_sampler

model, tokenizer = load("mlx-community/model")
def ask(text):
    return tokenizer.apply_chat_template([{"role": "user", "content": text}], add_generation_prompt=True)
"""
SCRIPTS = [
    """
for r in stream_generate(model, tokenizer, ask("Say hello."), max_tokens=12):
    print(repr(r.text), r.token, r.prompt_tokens, r.generation_tokens, r.finish_reason, r.from_draft)
    print(round(r.logprobs[r.token].item(), 1), r.logprobs.shape)
""",
    """
def no_commas(tokens, logits):
    logits[:, tokenizer.convert_tokens_to_ids(",")] = -1e9
    return logits
for extra in ([], [no_commas]):
    processors = make_logits_processors({504: -3.0}, 1.3, 10, 0.4, 20, 0.2) + extra
    options = dict(sampler=make_sampler(0.7, top_k=1), logits_processors=processors, max_tokens=12)
    print(generate(model, tokenizer, ask("List three fruits."), **options))
""",
    """
result = batch_generate(model, tokenizer, [ask("Hi"), ask("2+2?")], max_tokens=[3, 12], return_token_ids=True)
print(result.texts, result.token_ids)
""",
    """
cache = make_prompt_cache(model)
for text in ("I am Ann.", "Who am I?"):
    print(generate(model, tokenizer, ask(text), max_tokens=8, prompt_cache=cache))
""",
    """
print(tokenizer.encode("Zürich 🦀"), tokenizer.decode([1, 504, 2], skip_special_tokens=True))
print(tokenizer.bos_token, tokenizer.eos_token_id, tokenizer.eos_token_ids, tokenizer.chat_template)
print(len(tokenizer), sorted(tokenizer.get_vocab().items()), tokenizer.tokenize("Zürich 🦀"))
print(tokenizer.convert_ids_to_tokens([2, 504]), tokenizer.has_thinking)
""",
    """
import mlx.core as mx
from mlx_lm.generate import generate_step
cache, detokenizer = make_prompt_cache(model), tokenizer.detokenizer
prompt = mx.array(ask("Say hello."))
list(generate_step(prompt[:-2], model, max_tokens=0, prompt_cache=cache))
for token, logprobs in generate_step(prompt[-2:], model, max_tokens=6, prompt_cache=cache):
    detokenizer.add_token(token)
    print(token, round(logprobs[token].item(), 1))
detokenizer.finalize()
print(detokenizer.text)
""",
]


@pytest.fixture(scope="module")
def package(treadle):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(treadle.parent / "python")
        yield importlib.import_module("treadle")


@pytest.fixture(scope="module")
def float32_model(package, real_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("float32") / "model"
    package.convert(real_model, folder, dtype="float32")
    return folder


@pytest.fixture
def outputs(package, float32_model, capsys, monkeypatch, tmp_path):
    """What a script prints with mlx-lm and with Treadle, less its timings."""

    def run(script, name):
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        script = re.sub(r'"(mlx-community|mistralai)/.*?"', f'"{float32_model}"', script)
        if name == "treadle":
            script = script.replace("import mlx.core as mx", "import numpy as mx")
        exec(script.replace("from mlx_lm", f"from {name}"), {})
        return re.sub(r"[\d.]+ (tokens-per-sec|GB)", "", capsys.readouterr().out)

    return lambda script: (run(script, "mlx_lm"), run(script, "treadle"))


@pytest.mark.parametrize("script", [script for script in README if "convert" not in script])
def test_the_readme_generates_the_same(outputs, script):
    short = script.replace("max_tokens=512", "max_tokens=16").replace(
        "verbose=True", "verbose=True, max_tokens=16"
    )
    theirs, ours = outputs(short)
    assert ours == theirs and len(ours.split()) > 8


def test_the_readme_converts_to_the_same_bits(outputs, tmp_path):
    (script,) = (script for script in README if "convert" in script)
    outputs(script.replace(", upload_repo=upload_repo", ""))
    theirs, ours = (
        mx.load(str(tmp_path / name / "mlx_model/model.safetensors")) for name in ("mlx_lm", "treadle")
    )
    assert theirs.keys() == ours.keys() and all(mx.array_equal(theirs[name], ours[name]) for name in ours)


@pytest.mark.parametrize(
    "script", SCRIPTS, ids=["stream", "processors", "batch", "cache", "tokenizer", "steps"]
)
def test_a_script_prints_the_same(outputs, script):
    theirs, ours = outputs(PRELUDE + script)
    assert ours == theirs


@pytest.mark.parametrize(
    "name",
    [
        "load",
        "convert",
        "generate",
        "stream_generate",
        "batch_generate",
        "make_sampler",
        "make_logits_processors",
    ],
)
def test_arguments_have_the_same_names_order_and_defaults(package, name):
    def arguments(function):
        positional = inspect.Parameter.POSITIONAL_OR_KEYWORD
        parameters = inspect.signature(function).parameters.values()
        return [(it.name, it.default) for it in parameters if it.kind == positional and it.name != "stream"]

    theirs = getattr(mlx_lm.sample_utils if name.startswith("make") else mlx_lm, name)
    assert arguments(getattr(package, name)) == arguments(theirs)
