"""What each checkpoint is made of. A new family is one entry in RECIPES."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class MlxQuantization:
    """Affine quantisation by mlx-lm."""

    bits: int
    group_size: int
    # From the end of a module's path to (bits, group size), or to None for a module that stays in floats.
    overrides: Mapping[str, tuple[int, int] | None] = field(default_factory=dict)


@dataclass(frozen=True)
class Recipe:
    model_type: str
    config: Mapping[str, Any]
    dtype: str = "bfloat16"
    max_shard_size: str = "5GB"
    # Most published checkpoints say `rope_theta`, `rope_scaling` and `torch_dtype`, where
    # transformers 5 says `rope_parameters` and `dtype`.
    old_spelling: bool = True
    outliers: bool = False
    mlx: MlxQuantization | None = None


def decoder(**changes: Any) -> dict[str, Any]:
    """The smallest Llama-like shape with grouped KV heads whose widths can be quantised."""
    shape = {
        "vocab_size": 320,
        "hidden_size": 64,
        "intermediate_size": 128,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 32,
        "max_position_embeddings": 2048,
        "rms_norm_eps": 1e-3,  # large enough to show when it is ignored
        "tie_word_embeddings": True,
    }
    return {key: value for key, value in (shape | changes).items() if value is not None}


def rope(theta: float, rope_type: str = "default", **scaling: float) -> dict[str, Any]:
    return {"rope_theta": theta, "rope_type": rope_type, **scaling}


RECIPES = {
    "llama": Recipe(
        "llama",
        decoder(
            tie_word_embeddings=False,
            rope_parameters=rope(
                5000.0,
                "llama3",
                factor=8.0,
                low_freq_factor=1.0,
                high_freq_factor=4.0,
                original_max_position_embeddings=128,
            ),
        ),
    ),
    "llama_linear": Recipe(
        "llama",
        decoder(attention_bias=True, mlp_bias=True, rope_parameters=rope(2000.0, "linear", factor=4.0)),
        dtype="float16",
    ),
    "llama_yarn": Recipe(
        "llama",
        decoder(rope_parameters=rope(5000.0, "yarn", factor=4.0, original_max_position_embeddings=512)),
    ),
    "mistral": Recipe(
        "mistral", decoder(sliding_window=40, rope_parameters=rope(20000.0)), old_spelling=False
    ),
    "qwen2": Recipe(
        "qwen2",
        decoder(hidden_size=128, intermediate_size=64, head_dim=None, rope_parameters=rope(1e6)),
        max_shard_size="200KB",
    ),
    "qwen3": Recipe("qwen3", decoder(head_dim=64, rope_parameters=rope(1e6))),
    "qwen3_mlx": Recipe(
        "qwen3",
        decoder(hidden_size=128, intermediate_size=256, rope_parameters=rope(1e6)),
        mlx=MlxQuantization(
            bits=4,
            group_size=64,
            overrides={
                "embed_tokens": (6, 64),
                "0.self_attn.q_proj": (5, 32),
                "0.self_attn.v_proj": (8, 128),
                "0.mlp.gate_proj": (3, 32),
                "0.mlp.down_proj": (6, 128),
                "1.self_attn.k_proj": None,
                "1.self_attn.o_proj": (8, 32),
                "1.mlp.up_proj": (2, 32),
                "1.mlp.down_proj": (4, 128),
            },
        ),
    ),
    "gpt2": Recipe(
        "gpt2",
        {
            "vocab_size": 320,
            "n_embd": 64,
            "n_layer": 2,
            "n_head": 2,
            "n_positions": 512,
            "n_ctx": 512,  # mlx-lm insists on it
            "layer_norm_epsilon": 1e-3,
        },
        dtype="float16",
    ),
}

FULL_SIZE_RECIPES = {
    "qwen3": Recipe(
        "qwen3",
        decoder(
            vocab_size=151936,
            hidden_size=1024,
            intermediate_size=3072,
            num_hidden_layers=28,
            num_attention_heads=16,
            num_key_value_heads=8,
            head_dim=128,
            max_position_embeddings=40960,
            rms_norm_eps=1e-6,
            rope_parameters=rope(1e6),
        ),
        outliers=True,
    ),
}
