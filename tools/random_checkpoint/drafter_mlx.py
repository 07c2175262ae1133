"""MTP, DFlash and EAGLE-3 drafters, with mlx-vlm as their oracle.

Each function writes a folder, and returns the logits of every round's drafts. Passes after a round's first
are given the text's true tokens.
"""

import json
import shutil
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import mlx.core as mx
import torch
from mlx import nn
from mlx.utils import tree_flatten
from mlx_vlm.speculative.drafters.eagle3.config import Eagle3Config
from mlx_vlm.speculative.drafters.eagle3.eagle3 import Eagle3DraftModel
from mlx_vlm.speculative.drafters.qwen3_5_mtp.config import Qwen3_5MTPConfig
from mlx_vlm.speculative.drafters.qwen3_5_mtp.qwen3_5_mtp import Qwen3_5MTPDraftModel
from mlx_vlm.speculative.drafters.qwen3_5_mtp.split import Qwen3_5MTPSplitter, Qwen3NextMTPSplitter
from mlx_vlm.speculative.drafters.qwen3_dflash.config import DFlashConfig
from mlx_vlm.speculative.drafters.qwen3_dflash.dflash import DFlashDraftModel

from .drafter_recipes import DrafterRecipe
from .drafter_target import DRAFTS, ROUNDS, Target
from .weights import randomise_tensor

Tensors = dict[str, Any]


def to_mlx(tensor: torch.Tensor) -> Any:
    return mx.array(tensor.detach().numpy())


def through(module: torch.nn.Module) -> Callable[[Any], Any]:
    return lambda array: to_mlx(module(torch.tensor(array.tolist())))


def random_tensors(model: Any, norm_centre: float = 1) -> Tensors:
    tensors = {}
    for name, parameter in tree_flatten(model.parameters()):
        tensor = torch.full(parameter.shape, float(norm_centre))
        randomise_tensor(name, tensor)
        tensors[name] = to_mlx(tensor).astype(mx.bfloat16)
    return tensors


def save(folder: Path, config: Mapping[str, Any], tensors: Tensors) -> None:
    (folder / "config.json").write_text(json.dumps(config, indent=2, sort_keys=True) + "\n")
    mx.save_safetensors(str(folder / "model.safetensors"), tensors, {"format": "pt"})


def load(model: Any, tensors: Tensors) -> None:
    widened = {
        name: array.astype(mx.float32) if array.dtype == mx.bfloat16 else array
        for name, array in tensors.items()
    }
    model.load_weights(list(model.sanitize(widened).items()))


def draft_in_turn(
    model: Any,
    target: Target,
    features: Callable[[int], torch.Tensor],
    head: Callable[[Any], Any],
    start: int,
) -> Tensors:
    tokens = to_mlx(target.tokens[None])
    logits = []
    for cached in ROUNDS:
        model._cache, model._next_position = model.make_cache(), start
        state = model._forward_tokens(tokens[:, 1 : cached + 1], to_mlx(features(cached)), mx.int32)[:, -1:]
        for index in range(cached + 1, cached + DRAFTS + 1):
            logits.append(head(state)[0])
            state = model._forward_tokens(tokens[:, index : index + 1], state, mx.int32)
    return {"logits": mx.concatenate(logits)}


def in_original_layout(tensors: Tensors, fused_experts: bool) -> Tensors:
    stacks = "layers.0.mlp.switch_mlp."
    original = {name: array for name, array in tensors.items() if not name.startswith(stacks)}
    parts = {name.split(".")[-2]: array for name, array in tensors.items() if name.startswith(stacks)}
    if parts and fused_experts:
        original["layers.0.mlp.experts.gate_up_proj"] = mx.concatenate(
            [parts["gate_proj"], parts["up_proj"]], axis=1
        )
        original["layers.0.mlp.experts.down_proj"] = parts["down_proj"]
    else:
        for part, stack in parts.items():
            original |= {
                f"layers.0.mlp.experts.{index}.{part}.weight": one for index, one in enumerate(stack)
            }
    return {f"mtp.{name}": array for name, array in original.items()}


def write_mtp(recipe: DrafterRecipe, target: Target, folder: Path) -> Tensors:
    """Unless it is split, the folder is an original checkpoint without the model's tensors."""
    is_next = target.config["model_type"] == "qwen3_next"
    splitter = Qwen3NextMTPSplitter() if is_next else Qwen3_5MTPSplitter()
    text_config = splitter.read_text_config(json.loads(json.dumps(target.config)))
    model = Qwen3_5MTPDraftModel(Qwen3_5MTPConfig.from_dict({"text_config": text_config}))
    save(folder, target.config, in_original_layout(random_tensors(model, norm_centre=0), not is_next))
    if recipe.split:
        with tempfile.TemporaryDirectory() as scratch:
            splitter.split(str(folder), scratch)
            for name in ("config.json", "model.safetensors"):
                shutil.move(Path(scratch, name), folder / name)
    load(model, mx.load(str(folder / "model.safetensors")))
    model._input_embed = through(target.embed)
    return draft_in_turn(model, target, target.final_states, through(target.head), start=0)


def write_dflash(recipe: DrafterRecipe, target: Target, folder: Path) -> Tensors:
    config = dict(recipe.config)
    model = DFlashDraftModel(DFlashConfig.from_dict(config))
    model.load_weights(list(random_tensors(model).items()))
    if recipe.bits:
        config["quantization"] = {"bits": recipe.bits, "group_size": 32}
        nn.quantize(model, **config["quantization"])
    tensors = dict(tree_flatten(model.parameters()))
    save(folder, config, tensors)
    load(model, tensors)
    model.embed_tokens, model.lm_head = through(target.embed), through(target.head)

    streams = [layer + 1 for layer in model.config.target_layer_ids]
    logits = []
    for cached in ROUNDS:
        block = mx.array([[target.tokens[cached].item()] + [model.config.mask_token_id] * DRAFTS])
        logits.append(model(block, to_mlx(target.features(streams, cached)), model.make_cache())[0, 1:])
    return {"logits": mx.concatenate(logits)}


def write_eagle3(recipe: DrafterRecipe, target: Target, folder: Path) -> Tensors:
    config = dict(recipe.config)
    flat = "eagle_config" in config
    # mlx-vlm reads only the layout of `speculators`.
    nested = {"transformer_layer_config": config, **config, **config["eagle_config"]} if flat else config
    model = Eagle3DraftModel(Eagle3Config.from_dict(nested))
    tensors = random_tensors(model)
    kept = torch.randperm(model.target_vocab_size)[: model.draft_vocab_size].sort().values
    tensors["d2t"] = to_mlx(kept - torch.arange(len(kept)))
    tensors["t2d"] = to_mlx(torch.isin(torch.arange(model.target_vocab_size), kept))
    tensors["embed_tokens.weight"] = to_mlx(target.embed.weight).astype(mx.bfloat16)
    load(model, tensors)
    if flat:
        del tensors["embed_tokens.weight"]
        tensors = {name.replace("layers.0.", "midlayer."): array for name, array in tensors.items()}
    save(folder, config, tensors)

    streams = model.config.target_layer_ids
    golden = draft_in_turn(
        model, target, lambda cached: target.features(streams, cached), model._logits, start=1
    )
    return golden | {"token_map": model._draft_to_target(mx.arange(model.draft_vocab_size), mx.int32)}
