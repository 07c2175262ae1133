"""Writes a speech model as a drama-rs-v1 folder, following that format's description."""

import json

import torch
from safetensors.torch import save_file

from random_checkpoint.speech import BACKBONE, tower_layers, write_speech_tokenizer
from random_checkpoint.speech_recipes import CODES, END_TOKEN, FIRST_FRAME_TOKEN


def q8(weights):
    groups = weights.unflatten(-1, (-1, 128))
    scales = (groups.abs().amax(-1, keepdim=True) / 127).half()
    codes = (groups / scales).round().clamp(-127, 127)
    return {"q8": codes.flatten(-2).to(torch.int8), "s": scales[..., 0]}, (codes * scales).flatten(-2)


def q4(weights):
    groups = weights.unflatten(-1, (-1, 64))
    least = groups.amin(-1, keepdim=True).half()
    scales = ((groups.amax(-1, keepdim=True) - least) / 15).half()
    codes = ((groups - least) / scales).round().clamp(0, 15)
    nibbles = codes.flatten(-2).to(torch.uint8)
    stored = {"q4": nibbles[..., ::2] | nibbles[..., 1::2] << 4, "sm": torch.cat([scales, least], -1)}
    return stored, (codes * scales + least).flatten(-2)


class DramaRsWriter:
    """Afterwards `weights` has the official tensors' values as the folder holds them."""

    def __init__(self, folder, recipe, official):
        self.weights = {
            name: tensor.float() * official.get(f"{name}_scale_inv", 1)
            for name, tensor in official.items()
            if not name.endswith("_scale_inv")
        }
        self.recipe = recipe
        files = {"globals": self.globals(), "tower": self.tower()}
        for index, kind in enumerate(recipe.text_config["layer_types"]):
            files[f"layer{index:02}"] = self.layer(f"{BACKBONE}.layers.{index}", kind)
        for name, tensors in files.items():
            save_file(
                {key: tensor.contiguous() for key, tensor in tensors.items()}, folder / f"{name}.safetensors"
            )
        config = recipe.config | {"codec_config": {"head_dim": 8}}
        (folder / "drama.json").write_text(
            json.dumps({"format": "drama-rs-v1", "q4_group": 64, "q8_group": 128, "config": config})
        )
        write_speech_tokenizer(folder, recipe)
        (folder / "tokenizer_config.json").unlink()

    def weight(self, module):
        return self.weights[f"{module}.weight"]

    def norms(self, owner, **modules):
        return {name: self.weight(f"{owner}.{module}") + 1 for name, module in modules.items()}

    def fused(self, name, owner, *modules, quantise=q8, experts=None):
        parts = [self.weight(f"{owner}.{module}") for module in modules]
        whole = torch.cat(parts)
        stored, rounded = quantise(whole.unflatten(0, (experts, -1)) if experts else whole)
        for part, rows in zip(
            parts, rounded.reshape(whole.shape).split([len(part) for part in parts]), strict=True
        ):
            part.copy_(rows)
        return {f"{name}.{member}": tensor for member, tensor in stored.items()}

    def globals(self):
        ids = torch.tensor(
            [END_TOKEN, *range(FIRST_FRAME_TOKEN, FIRST_FRAME_TOKEN + self.recipe.code_values)]
        )
        return self.norms(BACKBONE, final_norm="norm") | {
            "embed_tokens": self.weight(f"{BACKBONE}.embed_tokens").bfloat16(),
            "lm_head_cand": self.weight("lm_head")[ids].bfloat16(),
            "lm_head_cand_ids": ids.int(),
        }

    def layer(self, layer, kind):
        mlp, count = f"{layer}.mlp", self.recipe.text_config["num_experts"]
        tensors = self.norms(layer, input_norm="input_layernorm", post_norm="post_attention_layernorm")
        tensors["moe.router"] = torch.cat(
            [self.weight(f"{mlp}.gate"), self.weight(f"{mlp}.shared_expert_gate")]
        ).bfloat16()
        for name, parts in (("gate_up", ("gate_proj", "up_proj")), ("down", ("down_proj",))):
            tensors |= self.fused(f"moe.shared_{name}", f"{mlp}.shared_expert", *parts)
            modules = [f"{expert}.{part}" for expert in range(count) for part in parts]
            tensors |= self.fused(f"moe.{name}", f"{mlp}.experts", *modules, quantise=q4, experts=count)
        mixer = (
            self.attention(f"{layer}.self_attn")
            if kind == "full_attention"
            else self.delta_net(f"{layer}.linear_attn")
        )
        return tensors | mixer

    def attention(self, owner):
        tensors = self.fused("attn.qkv", owner, "q_proj", "k_proj", "v_proj")
        rows = len(self.weight(f"{owner}.q_proj"))
        for tensor in tensors.values():
            tensor[:rows] = (
                tensor[:rows].unflatten(0, (-1, 2, self.recipe.head_dim)).transpose(0, 1).flatten(0, 2)
            )
        return (
            tensors
            | self.fused("attn.o", owner, "o_proj")
            | self.norms(owner, **{"attn.q_norm": "q_norm", "attn.k_norm": "k_norm"})
        )

    def delta_net(self, owner):
        return (
            self.fused("la.in_proj", owner, "in_proj_qkv", "in_proj_z", "in_proj_b", "in_proj_a")
            | self.fused("la.out_proj", owner, "out_proj")
            | {f"la.{name}": self.weights[f"{owner}.{name}"] for name in ("A_log", "dt_bias")}
            | {"la.conv_w": self.weight(f"{owner}.conv1d")[:, 0], "la.norm": self.weight(f"{owner}.norm")}
        )

    def tower(self):
        tensors = self.fused("heads", "audio_decoder_mtp.heads", *range(CODES - 1))
        tensors["codebook_emb"] = self.weight("audio_decoder.codebook_embeddings").bfloat16()
        for index, (layer, table) in enumerate(tower_layers(self.recipe)):
            block = f"{layer}.transformer_layer"
            own = (
                {"tok_emb": self.weight(f"{layer}.{table}").bfloat16()}
                | self.norms(layer, enorm="enorm", hnorm="hnorm", final_norm="final_layernorm")
                | self.norms(block, input_norm="attention_norm", post_norm="ffn_norm")
                | self.norms(f"{block}.attention", q_norm="q_norm", k_norm="k_norm")
                | self.fused("eh_proj", layer, "eh_proj")
                | self.fused("qkv", block, "attention.wqkv")
                | self.fused("o", block, "attention.wo")
                | self.fused("gate_up", block, "feed_forward.w1", "feed_forward.w3")
                | self.fused("down", block, "feed_forward.w2")
            )
            tensors |= {f"t{index}.{name}": tensor for name, tensor in own.items()}
        return tensors
