"""What a drafter sees of its target, according to transformers."""

import json
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from transformers import AutoConfig

from .golden import auto_class

# The tokens that are cached in each round: early, past a window of 40, and with drafts across a page's edge.
ROUNDS = (5, 45, 63, 130)
DRAFTS = 4


class Target:
    """A golden model, after a pass over its golden tokens."""

    @torch.no_grad()
    def __init__(self, folder: Path) -> None:
        self.config: dict[str, Any] = json.loads((folder / "config.json").read_text())
        self.text_config: dict[str, Any] = self.config.get("text_config", self.config)
        self.tokens = load_file(folder / "golden.safetensors")["tokens"].long()
        model = auto_class(AutoConfig.from_pretrained(folder)).from_pretrained(
            folder, dtype=torch.float32, attn_implementation="eager"
        )
        self.embed = model.get_input_embeddings()
        self.head = model.get_output_embeddings()

        # The input of each layer, and the output of the last.
        self.streams: list[torch.Tensor] = [self.embed(self.tokens[None])]
        body = model.get_decoder()
        for layer in body.layers:
            layer.register_forward_hook(lambda _layer, _inputs, output: self.streams.append(output.clone()))
        shares = {"return_shared_kv_states": True} if "gemma4" in self.config["model_type"] else {}
        self.output = body(self.tokens[None], use_cache=False, **shares)

    def features(self, streams: list[int], cached: int) -> torch.Tensor:
        return torch.cat([self.streams[index][:, :cached] for index in streams], dim=-1)

    def final_states(self, cached: int) -> torch.Tensor:
        states: torch.Tensor = self.output.last_hidden_state[:, :cached]
        return states
