"""What a checkpoint is made of."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class MlxQuantization:
    """Affine quantisation by mlx-lm."""

    bits: int
    group_size: int
    # From the end of a module's path to (bits, group size), or to None for a module that stays in floats.
    overrides: Mapping[str, tuple[int, int] | None] = field(default_factory=dict)


@dataclass(frozen=True)
class Media:
    """What a model needs to take images or sounds."""

    # The contents of processor_config.json and preprocessor_config.json, as far as it has them.
    files: Mapping[str, Mapping[str, Any]]
    # Further special tokens, whose ids `special_token_id` gives.
    tokens: Sequence[str]
    # What the chat template writes for a content part of each type.
    markers: Mapping[str, str]
    # From an image processor's result for one image to the pictures in it, each [height, width, colour].
    pictures: Callable[[Any, Any], list[Any]]
    tokenizer_config: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Recipe:
    model_type: str
    config: Mapping[str, Any]
    dtype: str = "bfloat16"
    max_shard_size: str = "5GB"
    # Most published checkpoints say `rope_theta`, `rope_scaling` and `torch_dtype`, where
    # transformers 5 says `rope_parameters` and `dtype`.
    old_spelling: bool = True
    # Further keys of the text model that published checkpoints spell otherwise. None removes a key.
    published: Mapping[str, Any] = field(default_factory=dict)
    # The multimodal model around the text model: its `model_type` and its other towers.
    wrapper: Mapping[str, Any] | None = None
    # Experts as transformers holds them in memory, where it would otherwise save them one by one.
    fused_experts: bool = False
    author: Literal["transformers", "mlx-lm"] = "transformers"
    outliers: bool = False
    mlx: MlxQuantization | None = None
    media: Media | None = None

    @property
    def judged_by_mlx(self) -> bool:
        return self.mlx is not None or self.author == "mlx-lm"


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


def rope(theta: float, rope_type: str = "default", **scaling: Any) -> dict[str, Any]:
    return {"rope_theta": theta, "rope_type": rope_type, **scaling}


def special_token_id(tokens: Sequence[str], token: str) -> int:
    """The tokenizer's own three come first."""
    return 3 + tokens.index(token)
