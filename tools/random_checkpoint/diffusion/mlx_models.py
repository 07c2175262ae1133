"""Checkpoints that mlx-vlm writes: those of the masked families, and converted ones."""

import importlib
import json
from pathlib import Path
from typing import Any

import torch
from mlx.utils import tree_flatten
from mlx_vlm.convert import convert
from safetensors.torch import save_file

from ..mlx_author import hugging_face_tensors
from ..recipe import Recipe
from ..tokenizer import TOKEN_IDS
from ..weights import LOGIT_SPREAD, randomise_tensor
from .recipes import MASK_TOKEN

# Confidences should lie on both sides of any threshold.
HEAD_GAIN = 4.0
# All masks have one embedding. A fainter one lets attention tell them apart, but magnifies rounding.
MASK_GAIN = 0.7
DRAFT_RANK = 4
DRAFT_SCALE = 4  # mlx-vlm knows no other


def random_tensor(name: str, initial: Any) -> torch.Tensor:
    tensor = torch.tensor(initial.tolist())
    randomise_tensor(name, tensor)
    if name.endswith("_head.weight"):
        tensor *= HEAD_GAIN * (LOGIT_SPREAD if "diffusion" in name else 1)
        tensor[MASK_TOKEN] = 0  # A trained model does not predict it.
    if name.endswith(("embed_tokens.weight", "word_embeddings.weight")):
        tensor[MASK_TOKEN] *= MASK_GAIN
    return tensor


def write_draft_adapter(folder: Path, tensors: dict[str, torch.Tensor]) -> None:
    factors = {}
    for name, weight in tensors.items():
        if name.endswith(".o_proj.weight"):
            module = f"base_model.model.{name.removesuffix('.weight')}"
            for factor, shape in (("A", (DRAFT_RANK, weight.shape[1])), ("B", (len(weight), DRAFT_RANK))):
                factors[f"{module}.lora_{factor}.weight"] = (torch.randn(shape) / 16).to(weight.dtype)
    folder.mkdir()
    save_file(factors, folder / "adapter_model.safetensors")
    config = {
        "peft_type": "LORA",
        "r": DRAFT_RANK,
        "lora_alpha": DRAFT_RANK * DRAFT_SCALE,
        "target_modules": ["o_proj"],
    }
    (folder / "adapter_config.json").write_text(json.dumps(config, indent=2) + "\n")


def write_masked(recipe: Recipe, folder: Path) -> None:
    """Under the names of the published checkpoints."""
    config = {"model_type": recipe.model_type, "torch_dtype": recipe.dtype, **recipe.config, **TOKEN_IDS}
    family = importlib.import_module(f"mlx_vlm.models.{recipe.model_type}")
    model = family.Model(family.ModelConfig.from_dict(config)).language_model
    is_nemotron = recipe.model_type == "nemotron_labs_diffusion"
    tensors: dict[str, torch.Tensor] = {}
    for name, initial in tree_flatten(model.parameters()):
        tensor = random_tensor(name, initial).to(getattr(torch, recipe.dtype))
        tensors.update(
            hugging_face_tensors(name.replace("model.", "encoder.") if is_nemotron else name, tensor)
        )
    folder.mkdir()
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
    (folder / "config.json").write_text(json.dumps(config, indent=2, sort_keys=True) + "\n")
    if is_nemotron:
        write_draft_adapter(folder / "linear_spec_lora", tensors)


def convert_with_mlx_vlm(source: Path, target: Path, quantise: bool) -> None:
    convert(str(source), str(target), quantize=quantise)
    (target / "README.md").unlink()
