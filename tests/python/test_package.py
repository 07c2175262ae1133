"""Loading, the tokenizer, media, tools, speech and memory."""

import ast
import io
import json
import re
from pathlib import Path
from typing import Literal

import numpy as np
import pytest
from PIL import Image, ImageOps

import treadle
from media_files import png, wav
from sounds import SPEECH_MODEL, tone, wav_samples
from tool_model import CHAT_TOOL, CITIES, TEMPLATE, tool_model_flags
from treadle import _native, generate, load, stream_generate
from treadle._request import Options
from treadle.speech import SpeechOptions
from treadle.utils import LoadOptions

HELLO = [{"role": "user", "content": "Hello"}]
SAMPLED = ("--device", "cpu", "-m", 12, "--temp", 1, "--seed", 1)
SOURCES = Path(treadle.__file__).resolve().parent


def test_the_tokenizer_has_the_names_of_transformers(loaded):
    _, tokenizer = loaded
    ids = tokenizer.encode("Zürich 🦀<|im_end|>")
    assert tokenizer.decode(np.array(ids)) == "Zürich 🦀<|im_end|>"
    assert tokenizer.decode(np.array(ids[-1]), clean_up_tokenization_spaces=False) == "<|im_end|>"
    assert tokenizer.batch_decode([ids], skip_special_tokens=True) == ["Zürich 🦀"]
    assert tokenizer.convert_tokens_to_ids(["<|im_end|>", "no such"]) == [ids[-1], None]
    assert (tokenizer.eos_token, tokenizer.eos_token_ids) == ("<|im_end|>", {ids[-1]})
    text = tokenizer.apply_chat_template(HELLO, tokenize=False)
    assert text == "<|im_start|>user\nHello<|im_end|>\n"
    assert tokenizer.apply_chat_template(HELLO) == tokenizer.encode(text)
    with pytest.raises(TypeError, match="return_tensors"):
        tokenizer.apply_chat_template(HELLO, return_tensors="pt")


def test_the_tokenizer_lists_its_tokens(loaded):
    _, tokenizer = loaded
    ids, pieces = tokenizer.encode("The loom 🦀<|im_end|>"), tokenizer.tokenize("The loom 🦀<|im_end|>")
    assert tokenizer.convert_ids_to_tokens(ids) == pieces and tokenizer.convert_tokens_to_ids(pieces) == ids
    assert tokenizer.get_vocab()["<|im_end|>"] == ids[-1] and len(tokenizer) == 320
    assert tokenizer.convert_ids_to_tokens(320) is None
    tokenizer.pad_token = tokenizer.eos_token
    assert tokenizer.pad_token_id == ids[-1]
    with pytest.raises(ValueError, match="keeps its template"):
        tokenizer.chat_template = "{{ messages }}"


def test_a_detokenizer_gives_whole_characters(loaded):
    _, tokenizer = loaded
    detokenizer, segments = tokenizer.detokenizer, []
    for token in tokenizer.encode("é🦀🦀")[:-1]:
        detokenizer.add_token(token)
        segments.append(detokenizer.last_segment)
    assert [segment for segment in segments if segment] == ["é", "🦀"]
    detokenizer.finalize()
    assert detokenizer.last_segment == "\ufffd" and tokenizer.detokenizer.tokens == []


def test_loading_takes_a_template_and_an_end_token(folder):
    config = {"chat_template": "{{ greeting }}, {{ messages[0].content }}", "eos_token": "<|endoftext|>"}
    model, tokenizer, model_config = load(folder, config, return_config=True)
    assert model_config["model_type"] == model.info.family == "llama"
    assert tokenizer.apply_chat_template(HELLO, tokenize=False, greeting="Well") == "Well, Hello"
    *_, last = stream_generate(model, tokenizer, "a", logit_bias={tokenizer.eos_token_id: 100})
    assert (tokenizer.decode(last.token), last.text, last.finish_reason) == ("<|endoftext|>", "", "stop")


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"path_or_hf_repo": "./absent"}, treadle.InvalidInputError, "there is no folder"),
        ({"memory_limit": 1000}, MemoryError, "needs at least"),
        ({"thread": 1}, TypeError, "unexpected keyword argument 'thread'"),
        ({"model_config": {"rope_theta": 1}}, ValueError, "rope_theta cannot be set"),
        ({"revision": "v2"}, ValueError, "only the revision main"),
    ],
)
def test_a_mistake_in_loading_is_named(folder, options, error, message):
    with pytest.raises(error, match=message):
        load(**{"path_or_hf_repo": folder} | options)


def score(loaded, prompt, **options):
    """Tells inputs apart better than a random model's text does."""
    return next(stream_generate(*loaded, prompt, 1, top_logprobs=3, **options)).top_logprobs


def test_images_are_keyword_arguments_or_parts(cli, goldens, tmp_path):
    folder, path = goldens.parent / "media_goldens" / "qwen3_vl", tmp_path / "a.png"
    path.write_bytes(png())
    model, tokenizer = loaded = load(folder, device="cpu")
    text = cli.reply(folder, "--image", path, "--prompt", "Hello", *SAMPLED)
    assert generate(*loaded, "Hello", image=path, max_tokens=12, temperature=1, seed=1) == text
    expected = score(loaded, "Hello", image=path)

    def asking(**part):
        return [{"role": "user", "content": [{"type": "image", **part}, {"type": "text", "text": "Hello"}]}]

    def rendered(messages, **options):
        return tokenizer.apply_chat_template(messages, add_generation_prompt=True, **options)

    for prompt, image in [
        (HELLO, [str(path)]),
        (asking(), png()),
        (asking(image=path), None),
        (rendered(asking(), tokenize=False), io.BytesIO(png())),
        (rendered(asking(image=png())), None),
    ]:
        assert score(loaded, prompt, image=image) == expected
    assert score(loaded, "Hello", image=png(seed=1)) != expected
    with pytest.raises(ValueError, match="more image parts"):
        generate(model, tokenizer, asking())
    changed = rendered(asking())
    changed.append(5)
    with pytest.raises(ValueError, match="changed after apply_chat_template"):
        generate(model, tokenizer, changed, image=path)


@pytest.mark.parametrize(("mode", "kind"), [("CMYK", "JPEG"), ("RGB", "JPEG"), ("RGBA", "PNG")])
def test_a_pillow_image_counts_as_its_file_does(goldens, tmp_path, mode, kind):
    loaded = load(goldens.parent / "media_goldens" / "qwen3_vl", device="cpu")
    exif = Image.Exif()
    exif[0x0112] = 8
    path = tmp_path / "turned"
    Image.open(io.BytesIO(png())).convert(mode).save(path, kind, exif=exif)
    with Image.open(path) as image:
        assert score(loaded, "Hello", image=image) == score(loaded, "Hello", image=path)


def test_a_pillow_image_is_turned_once_and_may_have_any_mode(goldens, tmp_path):
    loaded = load(goldens.parent / "media_goldens" / "qwen3_vl", device="cpu")
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.open(io.BytesIO(png())).save(tmp_path / "a.tif", exif=exif)
    with Image.open(tmp_path / "a.tif") as image, Image.open(tmp_path / "a.tif") as same:
        assert score(loaded, "Hello", image=image) == score(
            loaded, "Hello", image=ImageOps.exif_transpose(same)
        )
    for mode in Image.MODES:
        assert score(loaded, "Hello", image=Image.new(mode, (40, 30))), mode


def test_audio_is_a_keyword_argument(cli, goldens, tmp_path):
    folder, path = goldens.parent / "media_goldens" / "gemma4", tmp_path / "a.wav"
    path.write_bytes(wav())
    loaded = load(folder, device="cpu")
    text = cli.reply(folder, "--audio", path, "--prompt", "Hello", *SAMPLED)
    assert generate(*loaded, "Hello", audio=path, max_tokens=12, temperature=1, seed=1) == text
    assert score(loaded, "Hello", audio=path) != score(loaded, "Hello", audio=wav(seed=1))


def test_messages_get_reasoning_and_tool_calls_apart(tmp_path):
    tool_model_flags(tmp_path)
    loaded = load(tmp_path, chat_template=TEMPLATE, context_size=8192)
    responses = list(stream_generate(*loaded, HELLO, tools=[CHAT_TOOL]))
    assert "".join(response.reasoning for response in responses) == "I should look."
    assert "".join(response.text for response in responses) == "Checking."
    assert [json.loads(call.arguments)["city"] for call in responses[-1].tool_calls] == CITIES
    assert responses[-1].finish_reason == "tool_calls"
    assert generate(*loaded, HELLO, enable_thinking=False) == "At once."


def test_a_script_finds_reasoning_and_calls_in_the_text(tmp_path):
    tool_model_flags(tmp_path)
    model, tokenizer = load(tmp_path, chat_template=TEMPLATE, context_size=8192)
    text = generate(model, tokenizer, tokenizer.apply_chat_template(HELLO, [CHAT_TOOL]))
    assert tokenizer.has_thinking and tokenizer.has_tool_calling
    assert text.startswith(f"{tokenizer.think_start}I should look.{tokenizer.think_end}")
    assert tokenizer.decode([tokenizer.think_start_id, tokenizer.think_end_id]) == "<think></think>"
    bodies = re.findall(f"{tokenizer.tool_call_start}(.*?){tokenizer.tool_call_end}", text, re.DOTALL)
    calls = [{"name": "weather", "arguments": {"city": city}} for city in CITIES]
    assert [tokenizer.tool_parser(body) for body in bodies] == calls
    with pytest.raises(ValueError, match="not a whole tool call"):
        tokenizer.tool_parser(bodies[0][:-5])


@pytest.mark.parametrize(
    ("name", "start", "body", "end"),
    [
        ("gemma4", "<|tool_call>", 'call:weather{city:<|"|>7<|"|>}', "<tool_call|>"),
        ("mistral", "[TOOL_CALLS]", 'weather[ARGS]{"city": "7"}', ""),
        ("pythonic", "<|tool_call_start|>", '[weather(city="7")]', "<|tool_call_end|>"),
        (
            "qwen3_coder",
            "<tool_call>",
            "<function=weather><parameter=city>7</parameter></function>",
            "</tool_call>",
        ),
        ("llama3", None, '{"name": "weather", "parameters": {"city": "7"}}', None),
    ],
)
def test_the_tokenizer_knows_the_tags_of_each_format(folder, name, start, body, end):
    _, tokenizer = load(folder, tool_parser_type=name)
    assert (tokenizer.tool_call_start, tokenizer.tool_call_end) == (start, end)
    assert tokenizer.tool_parser(body, [CHAT_TOOL]) == {"name": "weather", "arguments": {"city": "7"}}


def test_a_function_describes_itself_as_a_tool(folder):
    def weave(threads: list[int], pattern: Literal["plain", "twill"] = "plain"):
        """Weaves a cloth.

        Args:
            threads: How many of
                each colour.
            pattern: The binding.
        """

    _, tokenizer = load(folder, chat_template="{{ tools[0].function | tojson }}")
    properties = {
        "threads": {"type": "array", "items": {"type": "integer"}, "description": "How many of each colour."},
        "pattern": {"type": "string", "enum": ["plain", "twill"], "description": "The binding."},
    }
    assert json.loads(tokenizer.apply_chat_template(HELLO, [weave], tokenize=False)) == {
        "name": "weave",
        "description": "Weaves a cloth.",
        "parameters": {"type": "object", "properties": properties, "required": ["threads"]},
    }


def test_speech_is_the_command_lines(cli, tmp_path):
    (tmp_path / "voice.wav").write_bytes(tone())
    flags = ("--ref-audio", tmp_path / "voice.wav", "--ref-text", "Me.", "--seed", 1, "--max-new-tokens", 3)
    cli.output("speak", "--model", SPEECH_MODEL, "--text", "Hello.", *flags, "-o", tmp_path / "expected.wav")
    frames = []
    speech = treadle.speak(
        load(SPEECH_MODEL)[0],
        "Hello.",
        voices=[treadle.Voice(tone(), "Me.")],
        seed=1,
        max_frames=3,
        on_logits=lambda frame, logits: frames.append((frame, logits.size)),
    )
    assert (speech.codes.shape, speech.finish_reason) == ((3, 10), "length")
    assert frames == [(frame, 961) for frame in range(3)]
    speech.save(tmp_path / "actual.wav")
    actual, expected = (
        np.frombuffer(wav_samples((tmp_path / f"{name}.wav").read_bytes()), "<i2")
        for name in ("actual", "expected")
    )
    np.testing.assert_allclose(actual, expected, atol=1)


def test_memory_is_counted_and_limited(loaded):
    model, _ = loaded
    generate(*loaded, "The loom", max_tokens=2)
    assert model.set_cache_limit(10**6) > 10**6 == model.set_cache_limit(10**7)
    assert model.set_locked_memory_limit(2**21) == 0 and model.stats().locked_bytes == 2**21
    assert model.stats().memory_limit == model.set_memory_limit(10**9) and model.stats().cached_bytes > 0
    model.clear_cache()
    model.reset_peak_memory()
    assert model.stats().peak_bytes == model.stats().active_bytes < treadle.device_info("cpu").total_bytes


def test_convert_writes_what_the_command_does(cli, folder, tmp_path):
    treadle.convert(folder, tmp_path / "ours", quantize=True, q_bits=8, q_group_size=32)
    expected = cli.convert(folder, tmp_path / "theirs", "-q", "--q-bits", 8, "--q-group-size", 32)
    assert (tmp_path / "ours/model.safetensors").read_bytes() == (expected / "model.safetensors").read_bytes()
    with pytest.raises(ValueError, match="exists"):
        treadle.convert(folder, tmp_path / "ours")


def test_the_stub_names_what_the_module_has():
    def public(thing):
        return {name for name in vars(thing) if not name.startswith("_")}

    declared = [
        node for node in ast.parse((SOURCES / "_native.pyi").read_text()).body if hasattr(node, "name")
    ]
    assert {node.name for node in declared} == public(_native)
    for node in declared:
        if isinstance(node, ast.ClassDef):
            assert {method.name for method in node.body} - {"__init__"} == public(getattr(_native, node.name))


def test_each_typed_option_reaches_the_engine():
    source = (SOURCES.parent / "native" / "input.cpp").read_text()
    known = set(re.findall(r'(?:read|get<.*?>)\("(\w+)"', source))
    known |= set(re.findall(r"> (\w+);", (SOURCES.parents[1] / "include/treadle/diffusion.h").read_text()))
    typed = {*LoadOptions.__annotations__, *Options.__annotations__, *SpeechOptions.__annotations__}
    assert typed - known == {"audio", "chat_template_kwargs", "image", "sampler"}
