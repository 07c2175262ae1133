"""Writes GGUF files of random weights, in the shapes that `treadle bench --shape` knows."""

from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np

VOCABULARY = 151936
HEAD_DIM = 128
KV_HEADS = 8
DEVIATION = 0.02


@dataclass(frozen=True)
class WeightType:
    number: int  # In a GGUF file.
    block_columns: int
    block_bytes: int
    scales: tuple[float, ...]  # The float16 factors that open a block, for weights of about unit deviation.


# These take 4.5, 8.5 and 16 bits a weight, as affine groups of 64 and bf16 do. Only ik_llama.cpp has IQ4_K.
TYPES = {
    "Q4_0": WeightType(2, 32, 18, (0.22,)),
    "Q4_K": WeightType(12, 256, 144, (0.004, 0.03)),
    "IQ4_K": WeightType(139, 256, 144, (0.0008,)),
    "Q8_0": WeightType(8, 32, 34, (0.014,)),
    "BF16": WeightType(30, 1, 2, ()),
}


@dataclass(frozen=True)
class Shape:
    layers: int
    hidden: int
    heads: int
    feed_forward: int
    tied_head: bool


SHAPES = {
    "qwen3-0.6b": Shape(layers=28, hidden=1024, heads=16, feed_forward=3072, tied_head=True),
    "qwen3-8b": Shape(layers=36, hidden=4096, heads=32, feed_forward=12288, tied_head=False),
}


def random_rows(random: np.random.Generator, rows: int, columns: int, kind: WeightType) -> np.ndarray:
    """Returns the stored bytes of a matrix, signed so that the writer does not try to interpret them."""
    if not kind.scales:
        weights = random.standard_normal((rows, columns), dtype=np.float32) * np.float32(DEVIATION)
        return (weights.view(np.uint32) >> 16).astype(np.uint16).view(np.int8)
    count = rows * columns // kind.block_columns
    blocks = random.integers(0, 1 << 16, (count, kind.block_bytes // 2), dtype=np.uint16)
    signs = blocks[:, :1] & 0x8000
    blocks[:, : len(kind.scales)] = (np.array(kind.scales) * DEVIATION).astype(np.float16).view(
        np.uint16
    ) | signs
    return blocks.view(np.int8)


def write(path: Path, shape: Shape, kind: WeightType) -> None:
    """Every matrix gets the same type, the output head included."""
    partial = path.with_suffix(".partial")
    writer = gguf.GGUFWriter(partial, "qwen3")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(VOCABULARY)
    writer.add_context_length(40960)
    writer.add_block_count(shape.layers)
    writer.add_embedding_length(shape.hidden)
    writer.add_feed_forward_length(shape.feed_forward)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(KV_HEADS)
    writer.add_key_length(HEAD_DIM)
    writer.add_value_length(HEAD_DIM)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_rope_freq_base(1e6)

    hidden, queries, keys = shape.hidden, shape.heads * HEAD_DIM, KV_HEADS * HEAD_DIM
    layer_norms = {"attn_norm": hidden, "attn_q_norm": HEAD_DIM, "attn_k_norm": HEAD_DIM, "ffn_norm": hidden}
    layer_matrices = {
        "attn_q": (queries, hidden),
        "attn_k": (keys, hidden),
        "attn_v": (keys, hidden),
        "attn_output": (hidden, queries),
        "ffn_gate": (shape.feed_forward, hidden),
        "ffn_up": (shape.feed_forward, hidden),
        "ffn_down": (hidden, shape.feed_forward),
    }
    norms = {"output_norm": hidden}
    matrices = {"token_embd": (VOCABULARY, hidden)}
    if not shape.tied_head:
        matrices["output"] = (VOCABULARY, hidden)
    for layer in range(shape.layers):
        norms |= {f"blk.{layer}.{name}": size for name, size in layer_norms.items()}
        matrices |= {f"blk.{layer}.{name}": size for name, size in layer_matrices.items()}

    random = np.random.default_rng(0)
    for name, size in norms.items():
        writer.add_tensor(f"{name}.weight", np.ones(size, np.float32))
    for name, sides in matrices.items():
        writer.add_tensor(f"{name}.weight", random_rows(random, *sides, kind), sides, kind.number)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    partial.rename(path)
