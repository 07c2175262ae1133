"""Conversion by mlx-lm, and mlx-lm as the oracle for what it wrote."""

from pathlib import Path

import mlx.core as mx
import numpy as np
from mlx_lm.convert import convert
from mlx_lm.utils import load_model

from .golden import Logits, Tokens
from .recipe import MlxQuantization


def convert_with_mlx(source: Path, target: Path, quantization: MlxQuantization | None) -> None:
    overrides = quantization.overrides if quantization else {}

    def choose(path: str, *_: object) -> bool | dict[str, int]:
        for ending, choice in overrides.items():
            if path.endswith(ending):
                return {"bits": choice[0], "group_size": choice[1]} if choice else False
        return True

    convert(
        str(source),
        str(target),
        quantize=quantization is not None,
        q_bits=quantization.bits if quantization else None,
        q_group_size=quantization.group_size if quantization else None,
        quant_predicate=choose if overrides else None,  # None leaves the family its own rule
    )
    (target / "README.md").unlink()


def mlx_logits(folder: Path, tokens: Tokens) -> Logits:
    model, _ = load_model(folder)
    model.set_dtype(mx.float32)
    return np.array(model(mx.array(tokens)[None])[0], dtype=np.float32)
