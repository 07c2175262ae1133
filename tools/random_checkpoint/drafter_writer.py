"""Turns a drafter's recipe into a folder, with an oracle's draft logits in golden.safetensors."""

import copy
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.numpy import save_file
from transformers import AutoConfig, AutoModelForCausalLM
from transformers.utils import logging

from .drafter_mlx import write_dflash, write_eagle3, write_mtp
from .drafter_recipes import DRAFTER_RECIPES, FULL, SLIDING, DrafterRecipe
from .drafter_target import DRAFTS, ROUNDS, Target
from .weights import randomise

GOLDENS = Path(__file__).parents[2] / "tests" / "goldens"


def write_assistant(recipe: DrafterRecipe, target: Target, folder: Path) -> dict[str, Any]:
    config = AutoConfig.for_model(**copy.deepcopy(recipe.config))
    model = AutoModelForCausalLM.from_config(config, dtype=torch.float32)
    randomise(model)
    if config.use_ordered_embeddings:
        model.masked_embedding.token_ordering.copy_(torch.randperm(model.vocab_size))
    model.to(torch.bfloat16).save_pretrained(folder)
    (folder / "generation_config.json").unlink()
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")

    logits = []
    for cached in ROUNDS:
        # What the target's own last row saw.
        starts = {FULL: 0, SLIDING: max(0, cached - target.text_config["sliding_window"])}
        shared = {
            kind: tuple(half[:, :, start:cached] for half in target.output.shared_kv_states[kind])
            for kind, start in starts.items()
        }
        state = target.final_states(cached)[:, -1:]
        for token in target.tokens[cached : cached + DRAFTS]:
            inputs = torch.cat([target.embed(token.view(1, 1)), state], dim=-1)
            output = model(
                inputs_embeds=inputs, position_ids=torch.tensor([[cached]]), shared_kv_states=shared
            )
            state = output.last_hidden_state
            logits.append(output.logits[0])
    return {"logits": torch.cat(logits).numpy()}


WRITERS = {"mtp": write_mtp, "assistant": write_assistant, "dflash": write_dflash, "eagle3": write_eagle3}


@torch.no_grad()
def write_drafter(name: str, folder: Path, seed: int) -> None:
    logging.disable_progress_bar()
    recipe = DRAFTER_RECIPES[name]
    target = Target(GOLDENS / name.partition("-")[0])
    torch.manual_seed(seed)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        results = WRITERS[recipe.kind](recipe, target, Path(scratch))
        golden = {key: np.array(value) for key, value in results.items()}
        save_file(golden | {"rounds": np.array(ROUNDS, np.int32)}, Path(scratch, "golden.safetensors"))
        for file in Path(scratch).iterdir():
            shutil.move(file, folder)
