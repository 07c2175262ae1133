"""Gives a random Llama-like model the outlier channels of a trained one.

An early MLP writes huge values into a few residual channels, and later norms have a few huge weights. As
in a trained model the other weights make up for both, so the logits still depend on the ordinary channels.
"""

from typing import Any

import torch
from torch import nn

# Multiples of an ordinary channel's size.
RESIDUAL_OUTLIERS = (50.0, 200.0, 1000.0)
NORM_OUTLIERS = (50.0, 100.0)
SOURCE_LAYER = 2
# Once outliers fix the norms' divisor nothing reins in the first rows, whose attention averages few values.
ATTENTION_GAIN = 0.5


def pick_channels(width: int, sizes: tuple[float, ...]) -> list[tuple[int, float]]:
    return list(zip(torch.randperm(width)[: len(sizes)].tolist(), sizes, strict=True))


def write_residual_outliers(mlp: Any) -> None:
    # With equal gate and up rows every activation is silu(z) z, which is positive and 0.5 on average, so
    # a constant row of the down projection gives nearly the same large value for every token.
    mlp.up_proj.weight.copy_(mlp.gate_proj.weight)
    width, inner = mlp.down_proj.weight.shape
    for channel, size in pick_channels(width, RESIDUAL_OUTLIERS):
        mlp.down_proj.weight[channel] = size / (0.5 * inner)


def balance_norms(model: nn.Module, norms: list[nn.Module], tokens: torch.Tensor) -> None:
    """Scales each norm's weights so that all the channels of its output have the same size on `tokens`."""

    def balance(norm: Any, inputs: tuple[torch.Tensor, ...]) -> None:
        power = inputs[0].flatten(0, -2).square()
        norm.weight.div_((power / power.mean(-1, keepdim=True)).mean(0).sqrt())

    hooks = [norm.register_forward_pre_hook(balance) for norm in norms]
    model(tokens[None])
    for hook in hooks:
        hook.remove()


@torch.no_grad()
def add_outliers(model: Any, tokens: torch.Tensor) -> None:
    body = model.model
    readers: dict[Any, tuple[nn.Linear, ...]] = {}
    for layer in body.layers:
        attention, mlp = layer.self_attn, layer.mlp
        attention.o_proj.weight.mul_(ATTENTION_GAIN)
        readers[layer.input_layernorm] = (attention.q_proj, attention.k_proj, attention.v_proj)
        readers[layer.post_attention_layernorm] = (mlp.gate_proj, mlp.up_proj)

    # Embeddings of unit size set the scale of the stream. The tied head would then only repeat the last
    # token, were it not for the random signs.
    spread = body.embed_tokens.weight.std()
    body.embed_tokens.weight.div_(spread)
    body.norm.weight.mul_(spread * torch.randn_like(body.norm.weight).sign())

    write_residual_outliers(body.layers[SOURCE_LAYER].mlp)
    balance_norms(body, [*readers, body.norm], tokens)
    for norm, linears in readers.items():
        for channel, size in pick_channels(len(norm.weight), NORM_OUTLIERS):
            norm.weight[channel] *= size
            for linear in linears:
                linear.weight[:, channel] /= size
