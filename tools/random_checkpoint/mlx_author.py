"""Random weights, under Hugging Face's names, for a family that mlx-lm has and transformers lacks."""

import importlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from mlx.utils import tree_flatten
from safetensors.torch import save_file

from .recipe import Recipe
from .tokenizer import TOKEN_IDS
from .weights import randomise_tensor


def hugging_face_tensors(name: str, tensor: torch.Tensor) -> Iterator[tuple[str, torch.Tensor]]:
    if ".switch_mlp." in name:
        for number, expert in enumerate(tensor):
            yield name.replace(".switch_mlp.", f".experts.{number}."), expert.clone()
    else:
        yield name.replace(".gate.gate_proj.", ".gate."), tensor


def write_with_mlx(recipe: Recipe, folder: Path) -> None:
    config = {"model_type": recipe.model_type, "torch_dtype": recipe.dtype, **recipe.config, **TOKEN_IDS}
    family = importlib.import_module(f"mlx_lm.models.{recipe.model_type}")
    parameters: Any = tree_flatten(family.Model(family.ModelArgs.from_dict(config)).parameters())
    tensors: dict[str, torch.Tensor] = {}
    for name, initial in parameters:
        tensor = torch.tensor(initial.tolist())
        randomise_tensor(name, tensor)
        tensors.update(hugging_face_tensors(name, tensor.to(getattr(torch, recipe.dtype))))
    folder.mkdir()
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
    (folder / "config.json").write_text(json.dumps(config, indent=2, sort_keys=True) + "\n")
