"""Turns a recipe into a folder."""

import copy
import json
import shutil
import tempfile
from pathlib import Path

import torch
from transformers import AutoConfig
from transformers.utils import logging

from .golden import Tokens, auto_class, best_device, random_tokens, transformers_logits, write_golden
from .media_golden import write_media_golden
from .outliers import add_outliers
from .recipe import Recipe
from .tokenizer import TOKEN_IDS, write_tokenizer
from .weights import balance_towers, randomise


def respell_config(path: Path, recipe: Recipe) -> None:
    config = json.loads(path.read_text())
    text = config.get("text_config", config)
    if recipe.old_spelling:
        config["torch_dtype"] = config.pop("dtype")
        if rope := text.pop("rope_parameters", None):
            text["rope_theta"] = rope.pop("rope_theta")
            text["rope_scaling"] = None if rope["rope_type"] == "default" else rope
    for key, value in recipe.published.items():
        text[key] = value
        if value is None:
            del text[key]
    path.write_text(json.dumps(config, indent=2, sort_keys=True) + "\n")


def write_with_transformers(recipe: Recipe, folder: Path, tokens: Tokens) -> None:
    # transformers changes nested settings in place.
    config = AutoConfig.for_model(recipe.model_type, **copy.deepcopy(recipe.config), **TOKEN_IDS)
    if recipe.wrapper:
        config = AutoConfig.for_model(
            **copy.deepcopy(recipe.wrapper),
            text_config=config,
            tie_word_embeddings=config.tie_word_embeddings,
        )
    with best_device():
        model = auto_class(config).from_config(config, dtype=torch.float32).eval()
        randomise(model)
        if recipe.media:
            balance_towers(model)
        if recipe.outliers:
            add_outliers(model, torch.tensor(tokens).long())
    model.to(getattr(torch, recipe.dtype)).save_pretrained(
        folder, max_shard_size=recipe.max_shard_size, save_original_format=not recipe.fused_experts
    )
    respell_config(folder / "config.json", recipe)


def write_checkpoint(recipe: Recipe, folder: Path, seed: int) -> None:
    logging.disable_progress_bar()
    torch.manual_seed(seed)
    tokens = random_tokens(recipe.config["vocab_size"], seed)
    folder.mkdir(parents=True, exist_ok=True)
    # Files reach the folder only when all of them are written.
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        result = Path(scratch, "hugging_face")
        # Only some recipes need mlx to be installed.
        if recipe.judged_by_mlx:
            from .mlx_author import write_with_mlx
            from .mlx_layout import convert_with_mlx, mlx_logits
        if recipe.author == "mlx-lm":
            write_with_mlx(recipe, result)
        else:
            write_with_transformers(recipe, result, tokens)
        write_tokenizer(result, recipe.config["vocab_size"], recipe.media)
        if recipe.mlx:
            source, result = result, Path(scratch, "mlx")
            convert_with_mlx(source, result, recipe.mlx)
        if recipe.media:
            write_media_golden(result, recipe.media, seed)
        else:
            oracle = mlx_logits if recipe.judged_by_mlx else transformers_logits
            write_golden(result, tokens, oracle(result, tokens))
        for file in result.iterdir():
            shutil.move(file, folder)
