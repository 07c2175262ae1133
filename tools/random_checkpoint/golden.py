"""golden.safetensors: a sequence of tokens, and an oracle's float32 logits at some of its positions."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.numpy import save_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText, PreTrainedConfig

Tokens = NDArray[np.int32]
Logits = NDArray[np.float32]

TOKEN_COUNT = 150
# The start, both sides of a window of 40 and of each 64-token page, and the end.
ROWS = (0, 1, 2, 7, 16, 31, 32, 39, 40, 41, 52, 63, 64, 65, 79, 80, 96, 111, 127, 128, 129, 140, 148, 149)


def random_tokens(vocab_size: int, seed: int) -> Tokens:
    return np.random.default_rng(seed).integers(vocab_size, size=TOKEN_COUNT, dtype=np.int32)


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def auto_class(config: PreTrainedConfig) -> Any:
    return AutoModelForImageTextToText if hasattr(config, "text_config") else AutoModelForCausalLM


@torch.no_grad()
def transformers_logits(folder: Path, tokens: Tokens) -> Logits:
    """Loads the folder afresh, so that the logits follow from the stored values and nothing else."""
    torch.set_float32_matmul_precision("highest")
    model: torch.nn.Module = auto_class(AutoConfig.from_pretrained(folder)).from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager"
    )
    device = best_device()
    logits: Logits = (
        model.to(device)(torch.tensor(tokens, device=device).long()[None]).logits[0].cpu().numpy()
    )
    return logits


def write_golden(folder: Path, tokens: Tokens, logits: Logits) -> None:
    if not np.isfinite(logits).all():
        raise ValueError(f"the logits of {folder} are not finite")
    rows = np.array(ROWS, dtype=np.int32)
    save_file({"tokens": tokens, "rows": rows, "logits": logits[rows]}, folder / "golden.safetensors")
