"""Writes GGUF files of random weights, in the shapes that `treadle bench --shape` knows."""

from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np

VOCABULARY = 151936
HEAD_DIM = 128
KV_HEADS = 8
DEVIATION = 0.02
BLOCK = 32

# Q4_0 and Q8_0 take 4.5 and 8.5 bits a weight, as affine groups of 64 do.
TYPES = {
    4: gguf.GGMLQuantizationType.Q4_0,
    8: gguf.GGMLQuantizationType.Q8_0,
    16: gguf.GGMLQuantizationType.BF16,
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


def random_rows(random: np.random.Generator, rows: int, columns: int, bits: int) -> np.ndarray:
    """Returns the stored bytes of a matrix, one row of bytes for each row of weights."""
    if bits == 16:
        weights = random.standard_normal((rows, columns), dtype=np.float32) * np.float32(DEVIATION)
        return (weights.view(np.uint32) >> 16).astype(np.uint16).view(np.uint8)
    blocks = random.integers(0, 256, (rows, columns // BLOCK, 2 + BLOCK * bits // 8), dtype=np.uint8)
    blocks[:, :, :2] = np.array([DEVIATION * 12**0.5 / 2**bits], np.float16).view(np.uint8)
    blocks[:, :, 1] |= random.integers(0, 2, blocks.shape[:2], dtype=np.uint8) << 7  # The scale's sign.
    return blocks.reshape(rows, -1)


def write(path: Path, shape: Shape, bits: int) -> None:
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
    for name, (rows, columns) in matrices.items():
        writer.add_tensor(f"{name}.weight", random_rows(random, rows, columns, bits), raw_dtype=TYPES[bits])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    partial.rename(path)
