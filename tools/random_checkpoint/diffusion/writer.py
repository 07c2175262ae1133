"""Turns a diffusion recipe into a folder, with the generations in cases.json and golden.safetensors."""

import json
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from safetensors.numpy import save_file
from transformers.utils import logging

from ..golden import random_tokens
from ..media_golden import processed, write_conversation
from ..recipe import Recipe
from ..tokenizer import TOKEN_IDS, write_tokenizer
from ..writer import write_with_transformers
from . import mlx_loops, transformers_loop
from .generation import Generation
from .mlx_models import convert_with_mlx_vlm, write_masked
from .noise import SEED
from .recipes import MASK_TOKEN, Case, DiffusionRecipe

Prompt = tuple[list[int], dict[str, Any]]  # tokens and images

ROW_STRIDE = 7
# With weaker branches and sharper logits a row tends to keep its token, so that some canvases settle early.
CANVAS_GAINS = {
    "post_attention_layernorm.weight": 0.6,
    "post_feedforward_layernorm.weight": 0.6,
    "decoder.norm.weight": 1.5,
}


def write_canvas_model(recipe: Recipe, folder: Path, seed: int) -> None:
    write_with_transformers(recipe, folder, random_tokens(MASK_TOKEN, seed))
    path = folder / "model.safetensors"
    tensors = safetensors.torch.load_file(path)
    for name, tensor in tensors.items():
        for ending, gain in CANVAS_GAINS.items():
            if name.startswith("model.decoder.") and name.endswith(ending):
                tensors[name] = tensor * gain
    safetensors.torch.save_file(tensors, path, metadata={"format": "pt"})
    for name, settings in recipe.media.files.items() if recipe.media else ():
        (folder / name).write_text(json.dumps(settings, indent=2) + "\n")
    write_conversation(folder, with_audio=False, seed=seed)


def write_index(folder: Path) -> None:
    """Without one, mlx-vlm would take the golden for more weights."""
    names = safetensors.torch.load_file(folder / "model.safetensors")
    index = {"metadata": {}, "weight_map": dict.fromkeys(sorted(names), "model.safetensors")}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index) + "\n")


def prompt_of(folder: Path, case: Case, seed: int) -> Prompt:
    if case.prompt_length > 0:
        return random_tokens(MASK_TOKEN, seed)[: case.prompt_length].tolist(), {}
    inputs = dict(processed(folder, json.loads((folder / "conversation.json").read_text()), folder))
    return inputs.pop("input_ids")[0].tolist(), inputs


def generate(folder: Path, case: Case, prompt: Prompt, with_transformers: bool) -> Generation:
    tokens, images = prompt

    def run(end_token: int) -> Generation:
        generation = Generation(tokens, case.max_tokens, case.settings, end_token, images)
        if with_transformers and transformers_loop.can_run(generation):
            transformers_loop.run(folder, generation)
        else:
            mlx_loops.run(folder, generation)
        return generation

    endless = run(-1)
    return endless if case.end_at is None else run(endless.tokens[case.end_at])


def write_generations(folder: Path, generations: Mapping[str, Generation], all_rows: bool = False) -> None:
    """Keeps one row of each pass, unless it is to keep them all."""
    cases = {}
    tensors: dict[str, Any] = {}
    for name, generation in generations.items():
        logits = np.concatenate(generation.passes)
        if not np.isfinite(logits).all():
            raise ValueError(f"the logits of {name} are not finite")
        sizes = np.array([len(one) for one in generation.passes])
        picked = sizes.cumsum() - sizes + np.arange(len(sizes)) * ROW_STRIDE % sizes
        rows = np.arange(len(logits)) if all_rows else picked
        tensors[f"{name}.rows"] = rows.astype(np.int32)
        tensors[f"{name}.logits"] = logits[rows]
        cases[name] = {
            **generation.settings,
            "seed": SEED,
            "max_tokens": generation.max_tokens,
            "end_token": generation.end_token,
            "rows": len(logits),
            "prompt": None if generation.images else generation.prompt,
            "tokens": generation.tokens,
        }
    save_file(tensors, folder / "golden.safetensors")
    lines = (f"  {json.dumps(name)}: {json.dumps(one)}" for name, one in cases.items())
    (folder / "cases.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def write_golden(
    folder: Path, cases: Mapping[str, Case], with_transformers: bool, all_rows: bool = False
) -> None:
    # Once mlx-vlm has loaded a model, its processors stand in for those of transformers.
    prompts = {name: prompt_of(folder, case, index) for index, (name, case) in enumerate(cases.items())}
    generations = {name: generate(folder, cases[name], prompts[name], with_transformers) for name in cases}
    write_generations(folder, generations, all_rows)


def write_diffusion(recipe: DiffusionRecipe, folder: Path, seed: int, all_rows: bool = False) -> None:
    logging.disable_progress_bar()
    torch.manual_seed(seed)
    model = recipe.model
    is_canvas = model.wrapper is not None
    folder.mkdir(parents=True, exist_ok=True)
    # Files reach the folder only when all of them are written.
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        result = Path(scratch, "hugging_face")
        if is_canvas:
            write_canvas_model(model, result, seed)
        else:
            write_masked(model, result)
        write_index(result)
        if recipe.generation_config:
            settings = json.dumps({**recipe.generation_config, **TOKEN_IDS}, indent=2)
            (result / "generation_config.json").write_text(settings + "\n")
        write_tokenizer(result, model.config["vocab_size"], model.media)
        if recipe.converted:
            source, result = result, Path(scratch, "mlx")
            (source / "conversation.json").unlink(missing_ok=True)
            convert_with_mlx_vlm(source, result, quantise=True)
        write_golden(
            result, recipe.cases, with_transformers=is_canvas and not recipe.converted, all_rows=all_rows
        )
        for file in result.iterdir():
            shutil.move(file, folder)
