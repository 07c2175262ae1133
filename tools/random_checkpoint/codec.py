"""A tiny random speech codec, as Fish Audio stores it. It has the published rates and windows."""

import itertools
import math
from collections.abc import Sequence
from pathlib import Path

import torch

ENCODER_WIDTH = 2
ENCODER_RATES = (2, 4, 8, 8)
DECODER_WIDTH = 32
DECODER_RATES = (8, 8, 4, 2)
LATENT_WIDTH = 16
LATENT_RATES = (2, 2)
LAYERS = 2
HEAD_DIM = 8
MLP_WIDTH = 24
CODE_DIM = 8
POSITIONS = 640
FRAME_SAMPLES = math.prod(ENCODER_RATES + LATENT_RATES)
# Branches write weakly into their residual streams, or they would magnify rounding beyond the bounds.
RESIDUAL_GAIN = 0.3

Tensors = dict[str, torch.Tensor]


def quantiser_name(index: int) -> str:
    owner = "quantizer" if index else "semantic_quantizer"
    return f"quantizer.{owner}.quantizers.{max(0, index - 1)}"


class RandomCodec:
    """Makes `tensors`, with none at its initial value, which would hide mistakes."""

    def __init__(self, codebook_sizes: Sequence[int], seed: int) -> None:
        self.tensors: Tensors = {}
        self.generator = torch.Generator().manual_seed(seed)
        self.encoder()
        self.quantiser(codebook_sizes)
        self.decoder()

    def add(self, name: str, *shape: int, mean: float = 0, spread: float | None = None) -> None:
        spread = math.prod(shape[1:]) ** -0.5 if spread is None else spread
        self.tensors[name] = mean + spread * torch.randn(shape, generator=self.generator)

    def scale(self, name: str, *shape: int, mean: float = 1) -> None:
        self.add(name, *shape, mean=mean, spread=mean / 5)

    def plain(self, name: str, *shape: int) -> None:
        self.add(f"{name}.weight", *shape)
        self.add(f"{name}.bias", shape[0], spread=0.1)

    def convolution(self, name: str, *shape: int, gain: float = 1, transposed: bool = False) -> None:
        self.add(f"{name}.conv.bias", shape[1 if transposed else 0], spread=gain / 10)
        gain *= (shape[1] * shape[2] / shape[0] / 2) ** 0.5 if transposed else 1
        self.scale(f"{name}.conv.parametrizations.weight.original0", shape[0], 1, 1, mean=gain)
        self.add(f"{name}.conv.parametrizations.weight.original1", *shape, spread=1)

    def snake(self, name: str, width: int) -> None:
        self.scale(f"{name}.alpha", 1, width, 1)

    def units(self, block: str, first: int, width: int) -> None:
        for name in (f"{block}.{first + unit}.block" for unit in range(3)):
            self.snake(f"{name}.0", width)
            self.convolution(f"{name}.1", width, width, 7, gain=0.7)
            self.snake(f"{name}.2", width)
            self.convolution(f"{name}.3", width, width, 1, gain=RESIDUAL_GAIN)

    def transformer(self, name: str, width: int) -> None:
        frequencies = 1 / 10_000 ** (torch.arange(0, HEAD_DIM, 2) / HEAD_DIM)
        angles = torch.arange(POSITIONS)[:, None] * frequencies
        self.tensors[f"{name}.freqs_cis"] = torch.stack([angles.cos(), angles.sin()], -1).bfloat16()
        self.tensors[f"{name}.causal_mask"] = torch.ones(4, 4, dtype=torch.bool).tril()
        for layer in (f"{name}.layers.{index}" for index in range(LAYERS)):
            self.add(f"{layer}.attention.wqkv.weight", 3 * width, width, spread=1.3 * width**-0.5)
            self.add(f"{layer}.attention.wo.weight", width, width)
            self.add(f"{layer}.feed_forward.w1.weight", MLP_WIDTH, width)
            self.add(f"{layer}.feed_forward.w3.weight", MLP_WIDTH, width)
            self.add(f"{layer}.feed_forward.w2.weight", width, MLP_WIDTH)
            for part in ("attention", "ffn"):
                self.scale(f"{layer}.{part}_norm.weight", width)
                self.scale(f"{layer}.{part}_layer_scale.gamma", width, mean=RESIDUAL_GAIN)
        self.scale(f"{name}.norm.weight", width)

    def convnext(self, name: str, width: int) -> None:
        self.plain(f"{name}.dwconv.conv", width, 1, 7)
        self.scale(f"{name}.norm.weight", width)
        self.add(f"{name}.norm.bias", width, spread=0.1)
        self.plain(f"{name}.pwconv1", 4 * width, width)
        self.plain(f"{name}.pwconv2", width, 4 * width)
        self.scale(f"{name}.gamma", width, mean=RESIDUAL_GAIN)

    def encoder(self) -> None:
        width = ENCODER_WIDTH
        self.convolution("encoder.block.0", width, 1, 7)
        for index, rate in enumerate(ENCODER_RATES, 1):
            block = f"encoder.block.{index}.block"
            self.units(block, 0, width)
            self.snake(f"{block}.3", width)
            self.convolution(f"{block}.4", 2 * width, width, 2 * rate, gain=0.7)
            width *= 2
        self.transformer(f"{block}.5", width)
        self.snake("encoder.block.5", width)
        self.convolution("encoder.block.6", LATENT_WIDTH, width, 3)

    def quantiser(self, codebook_sizes: Sequence[int]) -> None:
        for index, size in enumerate(codebook_sizes):
            name = quantiser_name(index)
            for part, shape, gain in (
                ("in_proj", (CODE_DIM, LATENT_WIDTH), 1),
                ("out_proj", (LATENT_WIDTH, CODE_DIM), RESIDUAL_GAIN),
            ):
                self.add(f"{name}.{part}.bias", shape[0], spread=0.1)
                self.scale(f"{name}.{part}.weight_g", shape[0], 1, 1, mean=gain)
                self.add(f"{name}.{part}.weight_v", *shape, 1, spread=1)
            self.add(f"{name}.codebook.weight", size, CODE_DIM, spread=1)
        for way, (index, rate) in itertools.product(("downsample", "upsample"), enumerate(LATENT_RATES)):
            self.plain(f"quantizer.{way}.{index}.0.conv", LATENT_WIDTH, LATENT_WIDTH, rate)
            self.convnext(f"quantizer.{way}.{index}.1", LATENT_WIDTH)
        self.transformer("quantizer.pre_module", LATENT_WIDTH)
        self.transformer("quantizer.post_module", LATENT_WIDTH)

    def decoder(self) -> None:
        width = DECODER_WIDTH
        self.convolution("decoder.model.0", width, LATENT_WIDTH, 7)
        for index, rate in enumerate(DECODER_RATES, 1):
            block = f"decoder.model.{index}.block"
            self.snake(f"{block}.0", width)
            self.convolution(f"{block}.1", width, width // 2, 2 * rate, gain=0.7, transposed=True)
            width //= 2
            self.units(block, 2, width)
        self.snake("decoder.model.5", width)
        self.convolution("decoder.model.6", 1, width, 7, gain=0.5)


def write_codec(folder: Path, codebook_sizes: Sequence[int], seed: int = 0) -> Tensors:
    """Writes codec.pth. The first codebook is the semantic one, and the others must be of one size."""
    tensors = RandomCodec(codebook_sizes, seed).tensors
    torch.save(tensors, folder / "codec.pth")
    return tensors
