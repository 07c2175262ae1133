"""Tiny drafters. Each is named after the golden that it is made for, up to the hyphen."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from .recipe import decoder, rope


@dataclass(frozen=True)
class DrafterRecipe:
    kind: Literal["mtp", "assistant", "dflash", "eagle3"]
    config: Mapping[str, Any] = field(default_factory=dict)
    split: bool = False  # an MTP head in a folder of its own, as mlx-vlm writes it
    bits: int | None = None


def dflash(layers: list[int], depth: int, **changes: Any) -> dict[str, Any]:
    own = {"mask_token_id": 7, "target_layer_ids": layers}
    shape = decoder(intermediate_size=64, head_dim=16, rope_theta=300.0, **changes)
    return {"model_type": "qwen3", "block_size": 8, "num_target_layers": depth, "dflash_config": own, **shape}


def eagle_layer(layers: int) -> dict[str, Any]:
    shape = decoder(intermediate_size=64, head_dim=16, num_hidden_layers=layers, tie_word_embeddings=False)
    return {"model_type": "llama", "rope_theta": 300.0, **shape}


def assistant(model_type: str, layer_types: list[str], global_heads: int, **changes: Any) -> dict[str, Any]:
    text = decoder(
        hidden_size=32,
        intermediate_size=64,
        head_dim=16,
        global_head_dim=32,
        attention_k_eq_v=True,
        num_global_key_value_heads=global_heads,
        num_hidden_layers=len(layer_types),
        layer_types=layer_types,
        sliding_window=40,
        hidden_size_per_layer_input=0,
        vocab_size_per_layer_input=0,
        tie_word_embeddings=changes.get("tie_word_embeddings", True),
        rope_parameters={SLIDING: rope(100.0), FULL: rope(1e4, "proportional", partial_rotary_factor=0.25)},
    )
    return {"model_type": model_type, "backbone_hidden_size": 64, "text_config": text, **changes}


SLIDING, FULL = "sliding_attention", "full_attention"
WINDOWS = {"layer_types": [SLIDING, FULL], "sliding_window": 12}

DRAFTER_RECIPES = {
    "qwen3_5-mtp": DrafterRecipe("mtp"),
    "qwen3_5_moe-mtp": DrafterRecipe("mtp"),
    "qwen3_5_moe-mtp_split": DrafterRecipe("mtp", split=True),
    "qwen3_next-mtp": DrafterRecipe("mtp"),
    "gemma4-assistant": DrafterRecipe(
        "assistant",
        assistant(
            "gemma4_assistant",
            [SLIDING, SLIDING, FULL],
            global_heads=2,
            use_ordered_embeddings=True,
            num_centroids=8,
            centroid_intermediate_top_k=3,
        ),
    ),
    "gemma4_moe-assistant": DrafterRecipe(
        "assistant",
        assistant("gemma4_unified_assistant", [SLIDING, FULL], global_heads=1, tie_word_embeddings=False),
    ),
    "qwen3-dflash": DrafterRecipe("dflash", dflash([0, 1], 2)),
    "gemma4-dflash_sliding": DrafterRecipe(
        "dflash", dflash([0, 2, 3], 5, final_logit_softcapping=4.0, **WINDOWS), bits=4
    ),
    "llama-dflash_causal": DrafterRecipe("dflash", dflash([0], 2, is_causal=True, **WINDOWS)),
    "llama-eagle3": DrafterRecipe(
        "eagle3",
        {
            "speculators_model_type": "eagle3",
            "transformer_layer_config": eagle_layer(2),
            "draft_vocab_size": 96,
            "norm_before_residual": True,
            "norm_before_fc": True,
            "eagle_aux_hidden_state_layer_ids": [0, 1, 2],
        },
    ),
    "qwen3_5-eagle3_midlayer": DrafterRecipe(
        "eagle3",
        {
            "architectures": ["LlamaForCausalLMEagle3"],
            "draft_vocab_size": 96,
            "eagle_config": {"eagle_aux_hidden_state_layer_ids": [1, 2, 3]},
            **eagle_layer(1),
        },
    ),
}
