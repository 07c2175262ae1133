"""A tiny random speech model, as Fish Audio stores Drama 3."""

import importlib.util
import json
import sys
from collections.abc import Iterator
from pathlib import Path

import torch
from safetensors.torch import save_file
from tokenizers import Tokenizer

from .codec import Tensors, write_codec
from .speech_recipes import CODES, SPEECH_TOKENS, TEXT_TOKENS, SpeechRecipe
from .tokenizer import write_tokenizer
from .weights import LOGIT_SPREAD, randomise_tensor

Shapes = Iterator[tuple[str, tuple[int, ...]]]

BACKBONE = "model.language_model"
LARGEST_FP8 = 448


def within(prefix: str, shapes: dict[str, tuple[int, ...]]) -> Shapes:
    for name, shape in shapes.items():
        yield f"{prefix}.{name}" + ("" if name in ("A_log", "dt_bias") else ".weight"), shape


def backbone_shapes(recipe: SpeechRecipe) -> Shapes:
    config, width, head = recipe.text_config, recipe.width, recipe.head_dim
    yield "lm_head.weight", (config["vocab_size"], width)
    yield from within(BACKBONE, {"embed_tokens": (config["vocab_size"], width), "norm": (width,)})
    queries, keys = config["num_attention_heads"] * head, config["num_key_value_heads"] * head
    attention = {
        "q_proj": (2 * queries, width),
        "k_proj": (keys, width),
        "v_proj": (keys, width),
        "o_proj": (width, queries),
        "q_norm": (head,),
        "k_norm": (head,),
    }
    heads = config["linear_num_value_heads"]
    convolved = (2 * config["linear_num_key_heads"] + heads) * head
    delta_net = {
        "in_proj_qkv": (convolved, width),
        "in_proj_z": (heads * head, width),
        "in_proj_a": (heads, width),
        "in_proj_b": (heads, width),
        "conv1d": (convolved, 1, config["linear_conv_kernel_dim"]),
        "A_log": (heads,),
        "dt_bias": (heads,),
        "norm": (head,),
        "out_proj": (width, heads * head),
    }
    for index, kind in enumerate(config["layer_types"]):
        layer = f"{BACKBONE}.layers.{index}"
        yield from within(layer, {"input_layernorm": (width,), "post_attention_layernorm": (width,)})
        yield from (
            within(f"{layer}.self_attn", attention)
            if kind == "full_attention"
            else within(f"{layer}.linear_attn", delta_net)
        )
        yield from within(
            f"{layer}.mlp", {"gate": (config["num_experts"], width), "shared_expert_gate": (1, width)}
        )
        for expert in ("shared_expert", *(f"experts.{number}" for number in range(config["num_experts"]))):
            yield from within(
                f"{layer}.mlp.{expert}", dict.fromkeys(("gate_proj", "up_proj", "down_proj"), (width, width))
            )


def tower_layers(recipe: SpeechRecipe) -> list[tuple[str, str]]:
    """Each layer's name, and that of its table."""
    shared = [
        (f"audio_decoder_mtp_shared.layers.{index}", "semantic_embedding")
        for index in range(recipe.shared_layers)
    ]
    return shared + [
        (f"audio_decoder_mtp.layers.{index}", "codebook_embedding") for index in range(CODES - 1)
    ]


def tower_shapes(recipe: SpeechRecipe) -> Shapes:
    config, width, head = recipe.tower_config, recipe.width, recipe.head_dim
    queries, keys = config["n_head"] * head, config["n_local_heads"] * head
    table = (recipe.code_values, width)
    yield "audio_decoder.codebook_embeddings.weight", (CODES * recipe.code_values, width)
    yield from within("audio_decoder_mtp.heads", {str(code): table for code in range(CODES - 1)})
    for layer, own_table in tower_layers(recipe):
        yield from within(layer, {own_table: table, "eh_proj": (width, 2 * width)})
        yield from within(layer, dict.fromkeys(("enorm", "hnorm", "final_layernorm"), (width,)))
        block = f"{layer}.transformer_layer"
        yield from within(block, dict.fromkeys(("attention_norm", "ffn_norm"), (width,)))
        yield from within(
            f"{block}.attention",
            {
                "wqkv": (2 * queries + 2 * keys, width),
                "wo": (width, queries),
                "q_norm": (head,),
                "k_norm": (head,),
            },
        )
        yield from within(f"{block}.feed_forward", dict.fromkeys(("w1", "w2", "w3"), (width, width)))


def random_tensors(recipe: SpeechRecipe) -> Tensors:
    tensors: Tensors = {}
    for name, shape in (*backbone_shapes(recipe), *tower_shapes(recipe)):
        tensor = torch.ones(shape) if name.endswith("linear_attn.norm.weight") else torch.zeros(shape)
        randomise_tensor(name, tensor)
        if ".heads." in name or "_embedding" in name:
            tensor *= LOGIT_SPREAD
        if ".experts." not in name:
            tensors[name] = tensor.bfloat16()
            continue
        # With a scale of four bits the weights are exact in bfloat16, to which mlx-audio expands them.
        fraction, exponent = torch.frexp(tensor.abs().max() / LARGEST_FP8)
        scale = torch.ldexp((16 * fraction).ceil() / 16, exponent)
        tensors[name] = (tensor / scale).to(torch.float8_e4m3fn)
        tensors[f"{name}_scale_inv"] = scale.reshape(1, 1)
    return tensors


def write_speech_tokenizer(folder: Path, recipe: SpeechRecipe) -> None:
    write_tokenizer(folder, TEXT_TOKENS)
    path = str(folder / "tokenizer.json")
    tokenizer = Tokenizer.from_file(path)
    tokenizer.add_special_tokens(
        [*SPEECH_TOKENS, *(f"<|semantic:{code}|>" for code in range(recipe.code_values))]
    )
    tokenizer.save(path, pretty=False)


def write_official(folder: Path, recipe: SpeechRecipe, tensors: Tensors) -> None:
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    index = {"weight_map": dict.fromkeys(tensors, "model.safetensors")}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index) + "\n")
    (folder / "config.json").write_text(json.dumps(recipe.config, indent=2, sort_keys=True) + "\n")
    write_speech_tokenizer(folder, recipe)


def write_speech_model(recipe: SpeechRecipe, folder: Path, seed: int) -> None:
    torch.manual_seed(seed)
    folder.mkdir(parents=True, exist_ok=True)
    write_official(folder, recipe, random_tensors(recipe))
    write_codec(folder, recipe.codebook_sizes, seed)
    if importlib.util.find_spec("mlx_audio") is None:
        print("mlx-audio is not installed, so the model has no golden.safetensors", file=sys.stderr)
        return
    from .speech_golden import write_speech_golden

    write_speech_golden(folder, seed)
