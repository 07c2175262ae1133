"""Speech against mlx-audio, and its backbone against transformers too."""

import json
import random
import subprocess
import sys
from pathlib import Path

import mlx.core as mx
import numpy as np
import pytest
import torch
from drama_rs_writer import DramaRsWriter
from logits import REFERENCE_BOUND, distance
from mlx_audio.tts.models.fish_drama3 import convert
from mlx_audio.tts.models.fish_drama3.chunking import split_text
from safetensors.torch import load_file
from transformers import Qwen3_5MoeTextConfig, Qwen3_5MoeTextModel

from random_checkpoint.codec import RandomCodec
from random_checkpoint.codec_drama import write_drama_codec
from random_checkpoint.codec_golden import load_oracle
from random_checkpoint.speech import BACKBONE, write_official
from random_checkpoint.speech_golden import SpeechOracle
from random_checkpoint.speech_recipes import CODES, END_TOKEN, FIRST_FRAME_TOKEN, SPEECH_RECIPES
from sounds import SPEECH_MODEL

RECIPE = SPEECH_RECIPES["fish_omni"]
CLIPS = np.random.default_rng(1).integers(RECIPE.code_values, size=(3, 9, CODES), dtype=np.int32)
VOICES = [("Hello.", CLIPS[0]), ("\n<|speaker:1|>Good morning.", CLIPS[1])]
TEXT = "<|speaker:1|> Is it raining?"
FRAMES = CLIPS[2]


def drive(treadle, request, *arguments):
    result = subprocess.run(
        [treadle.parent / "speech_driver", *arguments],
        input=json.dumps(request),
        capture_output=True,
        text=True,
    )
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout)


def speak(treadle, folder, text=TEXT, voices=VOICES, forced=FRAMES, seed=0):
    request = {
        "text": text,
        "voices": [{"transcript": said, "codes": codes.ravel().tolist()} for said, codes in voices],
        "forced": np.ravel(forced).tolist(),
        "max_frames": len(forced) or -1,
        "seed": seed,
    }
    return drive(treadle, request, folder, "reference")


def logits_of(draws):
    return np.array([draw["logits"] for draw in draws])


def worst_head(found, expected):
    edges = 1 + expected.shape[1] // CODES * np.arange(1, CODES)
    return max(map(distance, np.split(found, edges, 1), np.split(expected, edges, 1)))


def expected_logits(oracle):
    # The oracle puts a space after a tag when it splits a text, as Treadle does.
    return oracle.logits(oracle.prompt(split_text(TEXT)[0], VOICES), FRAMES)


@pytest.fixture(scope="module")
def official(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fish_omni")
    tool = Path(__file__).resolve().parents[2] / "tools" / "make_checkpoint.py"
    subprocess.run([sys.executable, tool, "fish_omni", folder, "--seed", "1"], check=True)
    return folder


def test_every_head_and_the_sound_match_mlx_audio(treadle, official):
    speech = speak(treadle, official)
    assert worst_head(logits_of(speech["draws"]), expected_logits(SpeechOracle(official))) < REFERENCE_BOUND
    codec = load_oracle(torch.load(official / "codec.pth"), RECIPE.codebook_sizes)
    samples, _ = codec.decode(mx.array(FRAMES.T), mx.array([len(FRAMES)]))
    assert distance(np.array(speech["samples"]), np.array(samples).ravel()) < REFERENCE_BOUND


@torch.no_grad()
def test_the_backbone_matches_transformers(treadle, official):
    stored = load_file(official / "model.safetensors")
    weights = {name: tensor.float() * stored.get(f"{name}_scale_inv", 1) for name, tensor in stored.items()}
    settings = {key: value for key, value in RECIPE.text_config.items() if key != "model_type"}
    settings["rope_parameters"] |= {"mrope_section": [3, 3, 2]}
    model = Qwen3_5MoeTextModel(Qwen3_5MoeTextConfig(**settings)).eval()
    for name, parameter in model.named_parameters():
        owner, stacked, part = f"{BACKBONE}.{name}".partition(".experts.")
        if not stacked:
            parameter.copy_(weights[owner])
            continue
        for number, expert in enumerate(parameter):
            halves = part.removesuffix("_proj").split("_")
            expert.copy_(
                torch.cat([weights[f"{owner}.experts.{number}.{half}_proj.weight"] for half in halves])
            )

    prompt = SpeechOracle(official).prompt(split_text(TEXT)[0], VOICES)
    rows = torch.tensor(np.concatenate([prompt, np.c_[FIRST_FRAME_TOKEN + FRAMES[:, 0], FRAMES][:-1]]))
    tokens = model.embed_tokens(rows[:, 0])
    frames = (
        tokens + weights["audio_decoder.codebook_embeddings.weight"][RECIPE.code_values + rows[:, 2]]
    ) / 2**0.5
    hidden = model(
        inputs_embeds=torch.where(rows[:, :1] >= FIRST_FRAME_TOKEN, frames, tokens)[None]
    ).last_hidden_state
    head = weights["lm_head.weight"][
        [END_TOKEN, *range(FIRST_FRAME_TOKEN, FIRST_FRAME_TOKEN + RECIPE.code_values)]
    ]
    expected = (hidden[0, -len(FRAMES) :] @ head.T).numpy()
    assert distance(logits_of(speak(treadle, official)["draws"])[:, : len(head)], expected) < REFERENCE_BOUND


def test_a_converted_model_keeps_its_logits(treadle, cli, official, tmp_path):
    converted = cli.convert(official, tmp_path / "converted", "--dequantize")
    assert speak(treadle, converted) == speak(treadle, official)


def test_drama_rs_matches_mlx_audio_on_the_same_weights(treadle, official, tmp_path, monkeypatch):
    stored = load_file(official / "model.safetensors")
    writer = DramaRsWriter(tmp_path, RECIPE, stored)
    write_drama_codec(tmp_path, RandomCodec(RECIPE.codebook_sizes, 1).tensors)
    (tmp_path / "floats").mkdir()
    write_official(tmp_path / "floats", RECIPE, stored | writer.weights)
    monkeypatch.setattr(convert, "dequantize_fp8", lambda weights, _: weights)
    oracle = SpeechOracle(tmp_path / "floats")
    speech = speak(treadle, tmp_path)
    assert worst_head(logits_of(speech["draws"]), expected_logits(oracle)) < REFERENCE_BOUND
    assert distance(np.array(speech["samples"]), np.array(speak(treadle, official)["samples"])) < 1e-2


def test_each_part_of_a_long_text_has_the_first_and_the_latest_before_it(treadle):
    text = " ".join(f"Sentence {number} {'and the loom ' * 14}ends." for number in range(4))
    speech = speak(treadle, SPEECH_MODEL, text, voices=[], forced=[], seed=1)
    assert speech["stalled_parts"] == 0
    codes, draws = np.reshape(speech["codes"], (-1, CODES)).astype(np.int32), speech["draws"]
    # A part's end is drawn under the number of the next part's first frame.
    ends = [
        index
        for index, draw in enumerate(draws)
        if index + 1 == len(draws) or draws[index + 1]["frame"] == draw["frame"]
    ]
    oracle, takes = SpeechOracle(SPEECH_MODEL), []
    for part, first, end in zip(split_text(text), [0, *(end + 1 for end in ends[:-1])], ends, strict=True):
        own = codes[draws[first]["frame"] : draws[end]["frame"]]
        expected = oracle.logits(oracle.prompt(part, history=takes[:1] + takes[1:][-1:]), own[:2])
        assert worst_head(logits_of(draws[first : first + len(expected)]), expected) < REFERENCE_BOUND
        takes.append((part, own))
    assert len(takes) == 4


def test_texts_are_split_as_mlx_audio_splits_them(treadle):
    # It turns line breaks into spaces, which Fish Audio's own code does not, so there are none here.
    words = [
        "loom ",
        "織物",
        "3.14",
        ". ",
        "。",
        ", ",
        "、",
        "  ",
        "\u3000",
        "[",
        "]",
        "[sighs. oh]",
        "<a>",
        "</a>",
        "<b x>",
        "</b>",
        "<|x|>",
        "…",
        "z" * 170,
    ]
    rng = random.Random(0)
    texts = []
    for _ in range(500):
        chosen = rng.sample(words, rng.randint(1, 8)) + rng.choice(
            [[], [f"<|speaker:{n}|>" for n in range(5)]]
        )
        texts.append(
            "".join(rng.choices(chosen, k=rng.randint(1, 300)))
            .encode()[:4000]
            .decode(errors="ignore")
            .removesuffix("<")
        )
    texts = [text for text in texts if text.count("<|speaker") == text.count("|>") - text.count("<|x|>")]
    assert len(texts) > 400
    assert drive(treadle, texts) == [split_text(text) for text in texts]
