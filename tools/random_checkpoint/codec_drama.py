"""The tiny codec in drama-rs's layout: short names, no weight norm, and convolutions as float16 matrices."""

from pathlib import Path

import torch
from safetensors.torch import save_file

from .codec import DECODER_RATES, ENCODER_RATES, LATENT_RATES, LAYERS, Tensors, quantiser_name

LAYER_NAMES = {
    "attn_norm": "attention_norm.weight",
    "ffn_norm": "ffn_norm.weight",
    "attn_scale": "attention_layer_scale.gamma",
    "ffn_scale": "ffn_layer_scale.gamma",
    "wqkv": "attention.wqkv.weight",
    "wo": "attention.wo.weight",
    "w2": "feed_forward.w2.weight",
}
CONVNEXT_NAMES = {"dw": "dwconv.conv", "ln": "norm", "pw1": "pwconv1", "pw2": "pwconv2"}
HALVED = (".w", ".wqkv", ".wo", ".w13", ".w2", ".pw1_w", ".pw2_w")


class DramaCodec:
    def __init__(self, official: Tensors) -> None:
        self.official = official
        self.tensors: Tensors = {}
        self.outer_stages()
        self.inner_stages()
        self.quantisers()

    def weight(self, module: str) -> torch.Tensor:
        for length, direction in (
            (f"{module}.parametrizations.weight.original0", f"{module}.parametrizations.weight.original1"),
            (f"{module}.weight_g", f"{module}.weight_v"),
        ):
            if length in self.official:
                return torch._weight_norm(self.official[direction], self.official[length])
        return self.official[f"{module}.weight"]

    def copy(self, name: str, source: str) -> None:
        self.tensors[name] = self.official[source].squeeze()

    def convolution(self, name: str, module: str, spread_by: int = 0) -> None:
        weight = self.weight(f"{module}.conv")
        if spread_by:
            matrix = torch.einsum("iotp->poti", weight.unflatten(2, (-1, spread_by))).flatten(0, 1)
        else:
            matrix = weight.mT
        self.tensors[f"{name}.w"] = matrix.flatten(1)
        self.tensors[f"{name}.b"] = self.official[f"{module}.conv.bias"]

    def units(self, name: str, block: str, first: int) -> None:
        for unit in range(3):
            for half in range(2):
                source = f"{block}.{first + unit}.block"
                self.copy(f"{name}.ru{unit}.a{half + 1}", f"{source}.{2 * half}.alpha")
                self.convolution(f"{name}.ru{unit}.c{half + 1}", f"{source}.{2 * half + 1}")

    def transformer(self, name: str, module: str) -> None:
        for index in range(LAYERS):
            layer = f"{module}.layers.{index}"
            for short, long in LAYER_NAMES.items():
                self.copy(f"{name}.l{index}.{short}", f"{layer}.{long}")
            halves = [self.weight(f"{layer}.feed_forward.{half}") for half in ("w1", "w3")]
            self.tensors[f"{name}.l{index}.w13"] = torch.cat(halves)
        self.copy(f"{name}.norm", f"{module}.norm.weight")

    def outer_stages(self) -> None:
        for side, module in (("enc", "encoder.block"), ("dec", "decoder.model")):
            self.convolution(f"{side}.in", f"{module}.0")
            self.copy(f"{side}.out.alpha", f"{module}.5.alpha")
            self.convolution(f"{side}.out", f"{module}.6")
        for index in range(len(ENCODER_RATES)):
            name, block = f"enc.b{index}", f"encoder.block.{index + 1}.block"
            self.units(name, block, 0)
            self.copy(f"{name}.alpha", f"{block}.3.alpha")
            self.convolution(f"{name}.down", f"{block}.4")
        self.transformer(f"{name}.tr", f"{block}.5")
        for index, rate in enumerate(DECODER_RATES):
            name, block = f"dec.b{index}", f"decoder.model.{index + 1}.block"
            self.copy(f"{name}.alpha", f"{block}.0.alpha")
            self.convolution(f"{name}.up", f"{block}.1", rate)
            self.units(name, block, 2)

    def inner_stages(self) -> None:
        for way, transformer in (("down", "pre"), ("up", "post")):
            self.transformer(transformer, f"quantizer.{transformer}_module")
            for index, rate in enumerate(LATENT_RATES):
                name, stage = f"{way}{index}", f"quantizer.{way}sample.{index}"
                self.convolution(name, f"{stage}.0", rate if way == "up" else 0)
                self.copy(f"{name}.cnx.gamma", f"{stage}.1.gamma")
                for short, long in CONVNEXT_NAMES.items():
                    self.copy(f"{name}.cnx.{short}_w", f"{stage}.1.{long}.weight")
                    self.copy(f"{name}.cnx.{short}_b", f"{stage}.1.{long}.bias")

    def quantisers(self) -> None:
        entries = []
        for index in range(sum(name.endswith("codebook.weight") for name in self.official)):
            module = quantiser_name(index)
            codebook = self.weight(f"{module}.codebook")
            self.tensors[f"vq{index}.in_w"] = self.weight(f"{module}.in_proj")[..., 0]
            self.copy(f"vq{index}.in_b", f"{module}.in_proj.bias")
            self.tensors[f"vq{index}.codebook_n"] = codebook / codebook.norm(dim=1, keepdim=True)
            widening = self.weight(f"{module}.out_proj")[..., 0]
            entries.append(codebook @ widening.T + self.official[f"{module}.out_proj.bias"])
        self.tensors["rvq.table"] = torch.cat(entries)


def write_drama_codec(folder: Path, official: Tensors) -> None:
    """Writes codec.safetensors. The model's `codec_config` must give its `head_dim`."""
    tensors = {
        name: (tensor.half() if name.endswith(HALVED) and name != "dec.out.w" else tensor).contiguous()
        for name, tensor in DramaCodec(official).tensors.items()
    }
    save_file(tensors, folder / "codec.safetensors", {"format": "drama-rs-codec-v1"})
