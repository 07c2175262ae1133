"""Writes a checkpoint that always says the same tokens."""

import itertools
import json
import struct

import numpy as np

WIDTH = 64
END = "<end>"
# Its embedding is not a number, so a prompt that holds it makes a step fail.
POISON = "^"


def byte_alphabet():
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in printable]
    return {byte: chr(byte) for byte in printable} | {byte: chr(256 + i) for i, byte in enumerate(others)}


def spell(piece, byte_fallback):
    data = piece if isinstance(piece, bytes) else piece.encode()
    if byte_fallback:
        return f"<0x{data[0]:02X}>" if len(data) == 1 else data.decode().replace(" ", "▁")
    return "".join(map(byte_alphabet().get, data))


def write_tokenizer(folder, vocabulary, byte_fallback):
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    spaces = {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}
    sentencepiece = {"type": "Sequence", "decoders": [spaces, {"type": "ByteFallback"}, {"type": "Fuse"}]}
    tokenizer = {
        "added_tokens": [{"id": vocabulary[END], "content": END, "special": True, **flags}],
        "pre_tokenizer": None if byte_fallback else byte_level,
        "decoder": sentencepiece if byte_fallback else byte_level,
        "model": {"type": "BPE", "vocab": vocabulary, "merges": [], "byte_fallback": byte_fallback},
    }
    config = {
        "eos_token": END,
        "chat_template": "{{ messages[-1].content }}",
        "clean_up_tokenization_spaces": True,
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "tokenizer_config.json").write_text(json.dumps(config))


def write_tensors(path, tensors):
    header, data = {}, b""
    for name, tensor in tensors.items():
        raw = tensor.astype("<f4").tobytes()
        header[name] = {
            "dtype": "F32",
            "shape": tensor.shape,
            "data_offsets": [len(data), len(data) + len(raw)],
        }
        data += raw
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def write_scripted_model(folder, pieces, byte_fallback=False, cues=None):
    """The pieces must differ. Each leads to the next, the last to the end, and other tokens to the first.

    `cues` maps a character to further pieces, which follow it in the same way.
    The layer adds nothing, so an embedding, which marks its token's place, goes straight to the head.
    """
    successors = {}
    for cue, script in {None: pieces, **(cues or {})}.items():
        chain = [cue and spell(cue, byte_fallback), *(spell(piece, byte_fallback) for piece in script), END]
        successors |= itertools.pairwise(chain)
    spellings = [END, *(spell(bytes([byte]), byte_fallback) for byte in range(256)), *successors.values()]
    vocabulary = {spelling: index for index, spelling in enumerate(dict.fromkeys(spellings))}
    places = {spelling: place for place, spelling in enumerate(successors)}
    embedding = np.eye(WIDTH)[[places.get(spelling, 0) for spelling in vocabulary]]
    embedding[vocabulary[spell(POISON, byte_fallback)]] = np.nan
    head = np.zeros_like(embedding)
    for place, spelling in enumerate(successors.values()):
        head[vocabulary[spelling], place] = 8

    matrices = [f"self_attn.{name}" for name in "qkvo"] + [f"mlp.{name}" for name in ("gate", "up", "down")]
    norms = ["layers.0.input_layernorm", "layers.0.post_attention_layernorm", "norm"]
    tensors = {"model.embed_tokens.weight": embedding, "lm_head.weight": head}
    tensors |= {f"model.layers.0.{name}_proj.weight": np.zeros((WIDTH, WIDTH)) for name in matrices}
    tensors |= {f"model.{name}.weight": np.ones(WIDTH) for name in norms}
    config = {
        "model_type": "llama",
        "hidden_size": WIDTH,
        "intermediate_size": WIDTH,
        "num_attention_heads": 2,
        "num_hidden_layers": 1,
        "max_position_embeddings": 256,
        "vocab_size": len(vocabulary),
        "eos_token_id": vocabulary[END],
    }
    (folder / "config.json").write_text(json.dumps(config))
    write_tensors(folder / "model.safetensors", tensors)
    write_tokenizer(folder, vocabulary, byte_fallback)
    return folder
