"""Runs mlx-vlm's loops on Treadle's random numbers. Only their draws are replaced."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import Mock, patch

import mlx.core as mx
import numpy as np
from mlx_vlm.generate import diffusion
from mlx_vlm.utils import load_model

from .generation import Generation, Place
from .noise import SEED, draw, noise, step_seed


def watching(owner: Any, method: str, watch: Callable[..., None]) -> AbstractContextManager[Any]:
    """Follows each call of the method with `watch(result, *arguments)`."""
    original = getattr(type(owner), method)

    def watched(self: Any, *arguments: Any, **options: Any) -> Any:
        result = original(self, *arguments, **options)
        watch(result, *arguments, **options)
        return result

    return patch.object(type(owner), method, watched)


def drawing(stream: Callable[[int], tuple[int, Any]]) -> AbstractContextManager[Any]:
    """`stream` gives the seed and the positions for so many rows."""

    def categorical(logits: mx.array, **_: Any) -> mx.array:
        return mx.array(draw(np.array(logits[0]), *stream(logits.shape[1])))[None]

    return patch.object(mx.random, "categorical", categorical)


def run_canvas(model: Any, generation: Generation) -> list[int]:
    # A random model may write the image token, which mlx-vlm, unlike transformers, would read as padding.
    model.config.image_token_id = -1
    arguments = generation.arguments(threshold="diffusion_threshold")
    arguments.setdefault(
        "diffusion_sampler", "confidence-threshold" if "threshold" in generation.settings else "entropy-bound"
    )
    place = Place()
    tokens: list[int] = []

    def after_decoder(logits: mx.array, *_: Any, **__: Any) -> None:
        generation.passes.append(np.array(logits[0]))
        place.passes += 1

    def random_canvas(_batch: int, length: int, vocabulary: int, *_: Any, **__: Any) -> mx.array:
        place.enter(len(generation.prompt) + len(tokens))
        return mx.array(noise(place.passes, place.positions(length), vocabulary))[None]

    def is_end(token: int) -> bool:
        tokens.append(token)
        return token == generation.end_token

    with (
        watching(model, "diffusion_decoder_logits", after_decoder),
        drawing(lambda rows: (step_seed(place.passes - 1), place.positions(rows))),
        patch.object(diffusion, "_diffusion_initialize_canvas", random_canvas),
    ):
        results = diffusion.stream_diffusion_generate(
            model,
            SimpleNamespace(detokenizer=Mock()),
            SimpleNamespace(stopping_criteria=Mock(side_effect=is_end)),
            mx.array([generation.prompt]),
            pixel_values=None,
            attention_mask=None,
            max_tokens=generation.max_tokens,
            skip_special_token_ids=(),
            **{"temperature": 0} | arguments,
        )
        list(results)
    return tokens


def generate_masked(model: Any, generation: Generation, **defaults: Any) -> list[int]:
    tokens: list[int] = model.language_model.generate(
        mx.array([generation.prompt]),
        gen_length=generation.max_tokens,
        eos_id=generation.end_token,
        eos_early_stop=True,
        **defaults | generation.arguments(max_denoising_steps="steps", diffusion_sampler="sampler"),
    )[0].tolist()
    return tokens


def run_llada(model: Any, generation: Generation) -> list[int]:
    language = model.language_model
    place = Place()

    def after_stack(_hidden: mx.array, _block: mx.array, cache: Any) -> None:
        place.enter(cache[0].offset)  # A denoising pass leaves it where it was.

    def after_sampling(_drawn: Any, logits: mx.array, **_: Any) -> None:
        generation.passes.append(np.array(logits[0]))
        place.passes += 1

    with (
        watching(language.model, "__call__", after_stack),
        watching(language, "_sample_with_temperature_topk_topp", after_sampling),
        drawing(lambda rows: (step_seed(place.passes), place.positions(rows))),
    ):
        return generate_masked(model, generation)


def run_nemotron(model: Any, generation: Generation) -> list[int]:
    language = model.language_model
    mode = generation.settings.get("generation_mode", "ar")
    place = Place()
    stream: tuple[int, Any] = (SEED, ())

    def after_stack(hidden: mx.array, block: mx.array, cache: Any, use_causal_mask: bool, **_: Any) -> None:
        nonlocal stream
        length, cached = block.shape[1], cache[0].offset
        if use_causal_mask:
            verifies = mode == "linear_speculative" and bool(generation.passes)
            hidden = hidden if verifies else hidden[:, -1:]
            stream = SEED, range(cached + 1 - hidden.shape[1], cached + 1)
        elif mode == "linear_speculative":
            stream = SEED, range(cached, cached + length)
        else:
            place.enter(cached)
            masked = np.flatnonzero(np.array(block[0]) == model.config.mask_token_id)
            stream = step_seed(place.passes), (cached + masked).tolist()
            place.passes += 1
        generation.passes.append(np.array(language._project_hidden(hidden)[0]))

    with watching(language.model, "__call__", after_stack), drawing(lambda _: stream):
        if mode != "ar":
            return generate_masked(model, generation, threshold=model.config.default_diffusion_threshold)
        output, _ = language.ar_generate(
            mx.array([generation.prompt]), generation.max_tokens, eos_token_id=generation.end_token
        )
    tokens: list[int] = output[0, len(generation.prompt) :].tolist()
    del generation.passes[len(tokens) :]  # It draws one token too many.
    return tokens


LOOPS = {"diffusion_gemma": run_canvas, "llada2_moe": run_llada, "nemotron_labs_diffusion": run_nemotron}


def run(folder: Path, generation: Generation) -> None:
    model = load_model(folder)
    model.set_dtype(mx.float32)
    generation.finish(LOOPS[model.config.model_type](model, generation))
