"""Turns a recipe into a folder."""

import json
import shutil
import tempfile
from pathlib import Path

import torch
from transformers import AutoConfig, AutoModelForCausalLM
from transformers.utils import logging

from .golden import Tokens, best_device, random_tokens, transformers_logits, write_golden
from .outliers import add_outliers
from .recipes import Recipe
from .tokenizer import TOKEN_IDS, write_tokenizer
from .weights import randomise


def respell_config(path: Path) -> None:
    config = json.loads(path.read_text())
    config["torch_dtype"] = config.pop("dtype")
    if rope := config.pop("rope_parameters", None):
        config["rope_theta"] = rope.pop("rope_theta")
        config["rope_scaling"] = None if rope["rope_type"] == "default" else rope
    path.write_text(json.dumps(config, indent=2, sort_keys=True) + "\n")


def write_with_transformers(recipe: Recipe, folder: Path, tokens: Tokens) -> None:
    config = AutoConfig.for_model(recipe.model_type, **recipe.config, **TOKEN_IDS)
    with best_device():
        model = AutoModelForCausalLM.from_config(config, dtype=torch.float32).eval()
        randomise(model)
        if recipe.outliers:
            add_outliers(model, torch.tensor(tokens).long())
    model.to(getattr(torch, recipe.dtype)).save_pretrained(folder, max_shard_size=recipe.max_shard_size)
    if recipe.old_spelling:
        respell_config(folder / "config.json")
    write_tokenizer(folder, config.vocab_size)


def write_checkpoint(recipe: Recipe, folder: Path, seed: int) -> None:
    logging.disable_progress_bar()
    torch.manual_seed(seed)
    tokens = random_tokens(recipe.config["vocab_size"], seed)
    folder.mkdir(parents=True, exist_ok=True)
    # Files reach the folder only when all of them are written.
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        result = Path(scratch, "transformers")
        write_with_transformers(recipe, result, tokens)
        if recipe.mlx:
            # Only these recipes need mlx to be installed.
            from .mlx_layout import convert_with_mlx, mlx_logits

            source, result = result, Path(scratch, "mlx")
            convert_with_mlx(source, result, recipe.mlx)
            write_golden(result, tokens, mlx_logits(result, tokens))
        else:
            write_golden(result, tokens, transformers_logits(result, tokens))
        for file in result.iterdir():
            shutil.move(file, folder)
