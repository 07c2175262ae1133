"""Runs transformers' DiffusionGemma loop on Treadle's random numbers."""

from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from transformers import DiffusionGemmaForBlockDiffusion, LogitsProcessorList
from transformers.models.diffusion_gemma.generation_diffusion_gemma import EntropyBoundSampler

from .generation import Generation, Place
from .noise import draw, noise, step_seed

# It has one sampler, one canvas length and no temperature of the request's.
SETTINGS = {"max_denoising_steps", "stability_steps", "temperature"}


def can_run(generation: Generation) -> bool:
    return generation.settings.keys() <= SETTINGS and generation.settings.get("temperature", 0) in (0, 1)


def run(folder: Path, generation: Generation) -> None:
    model = DiffusionGemmaForBlockDiffusion.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager"
    )
    length = model.config.canvas_length
    arguments = generation.arguments(stability_steps="stability_threshold")
    greedy = arguments.pop("temperature", 0) == 0
    place = Place()

    def after_encoder(_module: Any, _inputs: Any, outputs: Any) -> None:
        place.enter(outputs.cache.get_seq_length())

    def keep_logits(_tokens: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
        generation.passes.append(logits[0].numpy())
        place.passes += 1
        return logits

    def random_canvas(sampler: Any, *_: Any, **__: Any) -> torch.Tensor:
        return torch.tensor(noise(place.passes, place.positions(length), sampler.vocab_size)).long()[None]

    def propose(chances: torch.Tensor, **_: Any) -> torch.Tensor:
        if greedy:
            return chances.argmax(dim=-1, keepdim=True)
        tokens = draw(chances.log().numpy(), step_seed(place.passes - 1), place.positions(length))
        return torch.tensor(tokens).long()[:, None]

    model.model.encoder.register_forward_hook(after_encoder)
    model.generation_config.eos_token_id = None if generation.end_token < 0 else generation.end_token
    with (
        patch.object(EntropyBoundSampler, "initialize_canvas", random_canvas),
        patch.object(torch, "multinomial", propose),
    ):
        output = model.generate(
            torch.tensor([generation.prompt]),
            max_new_tokens=generation.max_tokens,
            logits_processor=LogitsProcessorList([keep_logits]),
            **arguments,
            **generation.images,
        )
    generation.finish(output.sequences[0, len(generation.prompt) :].tolist())
