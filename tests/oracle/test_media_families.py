"""The families that take images or sounds, against transformers and mlx-vlm as they run."""

import copy
import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import mlx.core as mx
import numpy as np
import pytest
import soundfile
import torch
from logits import REFERENCE_BOUND, distance, update_json
from PIL import Image, ImageDraw
from safetensors.numpy import load_file
from safetensors.torch import load_file as load_tensors
from safetensors.torch import save_file
from transformers import AutoModelForImageTextToText

from random_checkpoint.media_golden import (
    SAMPLE_RATE,
    draw_picture,
    pillow_processor,
    processed,
    transformers_media_logits,
)
from random_checkpoint.media_recipes import MEDIA_RECIPES
from random_checkpoint.writer import write_checkpoint


def with_128_bins(recipe):
    """mlx-vlm's Conformer takes no other number."""
    files = copy.deepcopy(recipe.media.files)
    files["processor_config.json"]["feature_extractor"]["feature_size"] = 128
    audio = recipe.wrapper["audio_config"] | {"subsampling_conv_channels": [128, 8]}
    return replace(
        recipe, wrapper=recipe.wrapper | {"audio_config": audio}, media=replace(recipe.media, files=files)
    )


RECIPES = MEDIA_RECIPES | {"gemma4_128_bins": with_128_bins(MEDIA_RECIPES["gemma4"])}


@pytest.fixture(scope="module")
def model_of(tmp_path_factory):
    """A checkpoint of a recipe, with other weights and pictures than its golden's."""
    root = tmp_path_factory.mktemp("models")

    def folder(name):
        if not (root / name).exists():
            write_checkpoint(RECIPES[name], root / name, seed=1)
        return root / name

    return folder


@pytest.fixture
def run(treadle):
    """Treadle's tokens and logits for the conversation in a folder."""

    def tokens_and_logits(model, files, device="reference", adapter=()):
        command = [treadle.parent / "conversation_driver", model, device, files, *adapter]
        result = subprocess.run(command, capture_output=True)
        assert (result.returncode, result.stderr.decode()) == (0, "")
        count, *tokens = np.frombuffer(result.stdout, np.int32).tolist()
        return tokens[:count], np.frombuffer(result.stdout, np.float32)[1 + count :].reshape(count, -1)

    return tokens_and_logits


def conversation_in(folder):
    return json.loads((folder / "conversation.json").read_text())


def write_question(folder, images, text):
    for index, image in enumerate(images):
        image.save(folder / f"{index}.png")
    parts = [{"type": "image", "path": f"{index}.png"} for index in range(len(images))]
    conversation = [{"role": "user", "content": [*parts, {"type": "text", "text": text}]}]
    (folder / "conversation.json").write_text(json.dumps(conversation))
    return conversation


def assert_matches_transformers(run, model, files, oracle_model=None, **options):
    tokens, logits = transformers_media_logits(oracle_model or model, conversation_in(files), files)
    found_tokens, found = run(model, files, **options)
    assert found_tokens == tokens.tolist()
    assert distance(found, logits) < REFERENCE_BOUND


@pytest.mark.parametrize("name", RECIPES)
def test_a_new_checkpoint_matches_transformers(run, model_of, name):
    assert_matches_transformers(run, model_of(name), model_of(name))


def test_the_goldens_match_transformers(goldens):
    for folder in (goldens.parent / "media_goldens").iterdir():
        golden = load_file(folder / "golden.safetensors")
        tokens, logits = transformers_media_logits(folder, conversation_in(folder), folder)
        assert tokens.tolist() == golden["tokens"].tolist()
        assert distance(logits[golden["rows"]], golden["logits"]) < REFERENCE_BOUND


@pytest.mark.parametrize(
    "name", ["qwen2_5_vl", "qwen3_5", "idefics3", "gemma4_large", "gemma4_unified", "mistral3"]
)
def test_awkward_sizes_match_transformers(run, model_of, tmp_path, name):
    random = np.random.default_rng(2)
    sizes = [
        (1, 1),
        (190, 1),
        (2, 77),
        (20, 28),
        (36, 12),
        (72, 72),
        (73, 75),
        (301, 403),
        (24, 24),
        (48, 49),
    ]
    if name == "mistral3":
        sizes[1] = (190, 3)  # transformers fails on a side that shrinks to nothing
    write_question(tmp_path, [draw_picture(*size, random) for size in sizes], "Compare them.")
    assert_matches_transformers(run, model_of(name), tmp_path)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("qwen3_vl", {"resample": 2, "image_mean": [0.1, 0.5, 0.7], "image_std": [0.3, 0.4, 0.5]}),
        ("qwen3_vl", {"do_normalize": False, "max_pixels": 900}),
        ("idefics3", {"do_image_splitting": False, "resample": 3}),
        ("idefics3", {"size": {"longest_edge": 24}}),
        ("gemma3", {"resample": 3, "image_mean": [0.1, 0.5, 0.7]}),
        ("mistral3", {"size": {"height": 24, "width": 90}, "do_normalize": False}),
    ],
)
def test_the_processors_settings_count(run, model_of, tmp_path, name, settings):
    folder = shutil.copytree(model_of(name), tmp_path / name)
    update_json(folder / "preprocessor_config.json", **settings)
    assert_matches_transformers(run, folder, folder)
    # transformers 5 saves them within processor_config.json.
    pillow_processor(folder).save_pretrained(tmp_path / "saved")
    shutil.copy(tmp_path / "saved" / "processor_config.json", folder)
    (folder / "preprocessor_config.json").unlink()
    assert_matches_transformers(run, folder, folder)


def test_gemma4s_settings_count(run, model_of, tmp_path):
    folder = shutil.copytree(model_of("gemma4"), tmp_path / "model")
    settings = json.loads((folder / "processor_config.json").read_text())
    settings["image_processor"] |= {"do_normalize": True, "image_mean": [0.1, 0, 0.2], "resample": 2}
    settings["feature_extractor"] |= {
        "frame_length_ms": 32,
        "fft_overdrive": True,
        "preemphasis": 0.97,
        "min_frequency": 125,
        "mel_floor": 1e-2,
        "per_bin_mean": [0.3] * 24,
        "per_bin_stddev": [1.5] * 24,
    }
    (folder / "processor_config.json").write_text(json.dumps(settings))
    assert_matches_transformers(run, folder, folder)
    pillow_processor(folder).save_pretrained(tmp_path / "saved")
    shutil.copy(tmp_path / "saved" / "processor_config.json", folder)
    assert distance(run(folder, folder)[1], run(model_of("gemma4"), folder)[1]) > 100 * REFERENCE_BOUND


@pytest.mark.parametrize(
    "changes",
    [
        {"attention_chunk_size": 4, "attention_context_left": 11, "conv_kernel_size": 3},
        {"attention_context_left": 5, "residual_weight": 0.3, "use_clipped_linears": False},
    ],
)
def test_other_conformers(run, tmp_path, changes):
    recipe = MEDIA_RECIPES["gemma4"]
    wrapper = recipe.wrapper | {"audio_config": recipe.wrapper["audio_config"] | changes}
    write_checkpoint(replace(recipe, wrapper=wrapper), tmp_path, seed=2)
    assert_matches_transformers(run, tmp_path, tmp_path)


def with_published_widths(name):
    """One block of each tower. What a config leaves out has the size of a published model."""
    recipe = MEDIA_RECIPES[name]
    files = copy.deepcopy(recipe.media.files)
    block = {"num_hidden_layers": 1}
    large = block | {"hidden_size": 1152, "intermediate_size": 4304, "num_attention_heads": 16}
    if name == "gemma3":
        towers = {"vision_config": large | {"patch_size": 14, "image_size": 392}}
        files["preprocessor_config.json"]["size"] = {"height": 392, "width": 392}
    elif name == "mistral3":
        towers = {"vision_config": block | {"model_type": "pixtral", "patch_size": 14, "head_dim": 64}}
        files["processor_config.json"]["patch_size"] = 14
        files["preprocessor_config.json"]["size"] = {"longest_edge": 1540}
    else:
        heads = {"num_key_value_heads": 16, "head_dim": 72, "use_clipped_linears": True, "standardize": True}
        towers = {"vision_config": large | heads, "audio_config": block}
        if name == "gemma4_unified":
            towers = {"vision_config": {}}
        files["processor_config.json"]["image_processor"]["patch_size"] = 16
        files["processor_config.json"]["feature_extractor"].pop("feature_size", None)
    return replace(recipe, wrapper=recipe.wrapper | towers, media=replace(recipe.media, files=files))


@pytest.mark.parametrize("name", ["gemma3", "gemma4", "gemma4_unified", "mistral3"])
def test_published_widths_match_transformers(run, tmp_path, name):
    write_checkpoint(with_published_widths(name), tmp_path, seed=3)
    golden = load_file(tmp_path / "golden.safetensors")
    for device, bound in (("reference", REFERENCE_BOUND), ("cpu", 2e-2)):
        tokens, logits = run(tmp_path, tmp_path, device)
        assert tokens == golden["tokens"].tolist()
        assert distance(logits[golden["rows"]], golden["logits"]) < bound


def write_listening(folder, clips):
    folder.mkdir()
    for index, samples in enumerate(clips):
        soundfile.write(folder / f"{index}.wav", samples, SAMPLE_RATE, "FLOAT")
    parts = [{"type": "audio", "path": f"{index}.wav"} for index in range(len(clips))]
    (folder / "conversation.json").write_text(json.dumps([{"role": "user", "content": parts}]))
    return folder


@pytest.mark.parametrize("name", ["gemma4", "gemma4_unified"])
def test_awkward_lengths_match_transformers(run, model_of, tmp_path, name):
    random = np.random.default_rng(3)
    clips = [random.normal(0, 0.1, count) for count in (161, 320, 321, 640, 641, 801, 1121, 7777)]
    assert_matches_transformers(run, model_of(name), write_listening(tmp_path / "clips", clips))


def test_a_long_sound_is_what_its_halves_are_to_transformers(run, model_of, tmp_path):
    samples = np.random.default_rng(4).normal(0, 0.1, 30 * SAMPLE_RATE + 1)
    halves = write_listening(tmp_path / "halves", np.split(samples, [len(samples) // 2]))
    tokens, logits = transformers_media_logits(model_of("gemma4"), conversation_in(halves), halves)
    found_tokens, found = run(model_of("gemma4"), write_listening(tmp_path / "whole", [samples]))
    assert found_tokens == tokens.tolist()
    assert distance(found, logits) < REFERENCE_BOUND


@pytest.mark.parametrize("name", ["gemma3", "gemma4", "gemma4_unified", "mistral3"])
def test_the_names_that_transformers_uses_in_memory(run, model_of, tmp_path, name):
    source = model_of(name)
    folder = shutil.copytree(source, tmp_path / "model")
    AutoModelForImageTextToText.from_pretrained(source).save_pretrained(folder, save_original_format=False)
    assert np.array_equal(run(folder, source)[1], run(source, source)[1])


@pytest.mark.parametrize("name", ["gemma3", "gemma4", "gemma4_unified", "mistral3"])
def test_without_its_towers_a_checkpoint_still_writes(cli, model_of, tmp_path, name):
    folder = shutil.copytree(model_of(name), tmp_path / "model")
    tensors = load_tensors(folder / "model.safetensors")
    save_file(
        {key: one for key, one in tensors.items() if "language_model." in key}, folder / "model.safetensors"
    )
    question = ("--prompt", "Hello", "-m", 8, "--temp", 3, "--seed", 1)
    assert cli.reply(folder, *question) == cli.reply(model_of(name), *question)


def mlx_vlm_copy(source, target, *flags):
    """Returns the tensors."""
    subprocess.run(
        [sys.executable, Path(__file__).with_name("mlx_vlm_copy.py"), source, target, *flags], check=True
    )
    return mx.load(str(target / "model.safetensors"))


def with_head_copied(source, target):
    """mlx-vlm's Gemma 3 ties no quantised head: it wants the embedding's tensors a second time."""
    shutil.copytree(source, target, ignore=shutil.ignore_patterns("model.safetensors*"))
    tensors = mx.load(str(source / "model.safetensors"))
    for part in ("weight", "scales", "biases"):
        tensors[f"language_model.lm_head.{part}"] = tensors[f"language_model.model.embed_tokens.{part}"]
    mx.save_safetensors(str(target / "model.safetensors"), tensors, {"format": "mlx"})
    return target


@pytest.mark.parametrize("name", [name for name in RECIPES if name != "gemma4"])
def test_mlx_vlm_reads_what_convert_writes_and_the_reverse(run, cli, model_of, tmp_path, name):
    source = model_of(name)
    ours = cli.convert(source, tmp_path / "ours", "--dtype", "float32")
    assert distance(run(ours, source)[1], run(source, source)[1]) < REFERENCE_BOUND

    packed = cli.convert(source, tmp_path / "packed", "--dtype", "float32", "-q", "--q-group-size", 32)
    given = with_head_copied(packed, tmp_path / "headed") if name == "gemma3" else packed
    scales = [key for key in mlx_vlm_copy(given, tmp_path / "theirs") if key.endswith(".scales")]
    assert scales and all(key.startswith("language_model.") for key in scales)
    assert distance(run(tmp_path / "theirs", source)[1], run(packed, source)[1]) < REFERENCE_BOUND


@pytest.mark.parametrize(
    "name", ["qwen2_5_vl", "qwen3_vl", "idefics3", "gemma3", "gemma4_128_bins", "gemma4_unified", "mistral3"]
)
def test_towers_that_mlx_vlm_has_converted_and_quantised(run, cli, model_of, tmp_path, name):
    source, packed, unpacked = model_of(name), tmp_path / "packed", tmp_path / "unpacked"
    # Hugging Face's tensors, under a config in the spelling that mlx-vlm reads.
    plain = shutil.copytree(source, tmp_path / "plain", ignore=shutil.ignore_patterns("golden.*"))
    shutil.copy(cli.convert(source, tmp_path / "ours") / "config.json", plain)
    if name == "gemma3":  # mlx-vlm knows only the published names, which have one more level.
        stored = load_tensors(source / "model.safetensors")
        nested = {
            key.replace("vision_tower.", "vision_tower.vision_model."): one for key, one in stored.items()
        }
        save_file(nested, plain / "model.safetensors", {"format": "pt"})
    mlx_vlm_copy(plain, tmp_path / "floats")
    assert distance(run(tmp_path / "floats", source)[1], run(source, source)[1]) < REFERENCE_BOUND

    tensors = mlx_vlm_copy(plain, packed, "quantise")
    modules = [key.removesuffix(".scales") for key in tensors if key.endswith(".scales")]
    # No group size divides this gemma4_unified's patches, so only its projection can be packed.
    assert any(
        module.startswith("embed_vision" if name == "gemma4_unified" else "vision_") for module in modules
    )
    for module in modules:
        parts = [tensors.pop(f"{module}.{part}") for part in ("weight", "scales", "biases")]
        tensors[f"{module}.weight"] = mx.dequantize(*parts, 32, 8)
    shutil.copytree(tmp_path / "floats", unpacked)
    mx.save_safetensors(str(unpacked / "model.safetensors"), tensors)
    _, expected = run(unpacked, source)
    assert distance(run(packed, source)[1], expected) < REFERENCE_BOUND
    assert distance(run(packed, source, "cpu")[1], expected) < 5e-2


@pytest.mark.parametrize(
    ("name", "prefix", "modules"),
    [
        ("qwen3_vl", "model.visual.", ["blocks.0.attn.qkv", "blocks.1.mlp.linear_fc1", "merger.linear_fc2"]),
        (
            "gemma4",
            "model.",
            [
                "vision_tower.encoder.layers.0.self_attn.q_proj.linear",
                "audio_tower.layers.1.self_attn.relative_k_proj",
            ],
        ),
        (
            "mistral3",
            "",
            [
                "vision_tower.transformer.layers.0.attention.k_proj",
                "multi_modal_projector.patch_merger.merging_layer",
            ],
        ),
    ],
)
def test_an_adapter_changes_the_tower_too(run, model_of, tmp_path, name, prefix, modules):
    source, adapter = model_of(name), tmp_path / "adapter"
    merged = shutil.copytree(source, tmp_path / "merged")
    weights = {key: value.float() for key, value in load_tensors(source / "model.safetensors").items()}
    factors = {}
    for module in modules:
        weight = weights[f"{prefix}{module}.weight"]
        a, b = torch.randn(2, weight.shape[1]) / 8, torch.randn(weight.shape[0], 2) / 2
        weight += b @ a
        factors |= {f"base_model.model.{prefix}{module}.lora_{x}.weight": y for x, y in (("A", a), ("B", b))}
    save_file(weights, merged / "model.safetensors", {"format": "pt"})
    adapter.mkdir()
    save_file(factors, adapter / "adapter_model.safetensors")
    (adapter / "adapter_config.json").write_text(json.dumps({"peft_type": "LORA", "r": 2, "lora_alpha": 2}))
    assert_matches_transformers(run, source, source, merged, adapter=[adapter])


def test_smolvlm_describes_a_drawing_as_transformers_does(cli, real_smolvlm, tmp_path):
    folder = shutil.copytree(
        real_smolvlm, tmp_path / "model", copy_function=lambda a, b: Path(b).symlink_to(a)
    )
    # Three tiles instead of thirteen keep the test short.
    settings = json.loads((folder / "preprocessor_config.json").read_text())
    (folder / "preprocessor_config.json").unlink()
    (folder / "preprocessor_config.json").write_text(json.dumps(settings | {"size": {"longest_edge": 1024}}))
    picture = Image.new("RGB", (701, 333), "white")
    canvas = ImageDraw.Draw(picture)
    canvas.ellipse((60, 60, 280, 280), fill="red")
    canvas.rectangle((420, 70, 620, 270), fill="blue")
    question = "What colour is the circle, and what colour is the square?"
    inputs = processed(folder, write_question(tmp_path, [picture], question), tmp_path)
    model = AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32)
    reply = model.generate(**inputs, max_new_tokens=24, do_sample=False)[0, inputs["input_ids"].shape[1] :]
    expected = pillow_processor(folder).tokenizer.decode(reply, skip_special_tokens=True)

    found = cli.reply(folder, "--image", tmp_path / "0.png", "--prompt", question, "-m", 24, "--temp", 0)
    print(found)
    assert found.strip() == expected.strip()
    assert "red" in found and "blue" in found
