"""Random weights under which every part of a model shows in its logits."""

import re

import torch
from torch import nn
from transformers.pytorch_utils import Conv1D

# Unit gain gives attention scores of unit spread: sharp enough that a wrong position shows. Layers write
# into the residual stream more weakly, or they would magnify rounding up to the tuned back ends' bounds.
RESIDUAL_GAIN = 0.3
RESIDUAL_WRITERS = ("o_proj", "out_proj", "down_proj", "c_proj", "dense", "w2")
# In Gemma 4's towers, norms do most of that writing.
TOWER_WRITERS = r"(vision|audio)_tower\..*\.(post_\w+norm|norm_post_attn|linear_end\.linear)\.weight$"
LOGIT_SPREAD = 2.0
VOCABULARIES = ("embed_tokens", "word_embeddings", "wte", "wpe", "lm_head")
VECTOR_SPREAD = 0.2
# The mean and spread of vectors whose initial values would hide them.
OWN_DISTRIBUTIONS = {
    "A_log": (-2.5, 1.0),  # a memory of several tokens to a hundred
    "dt_bias": (0.0, 0.5),
    "sinks": (2.0, 1.0),
    "gate_up_proj_bias": (0.0, 4.0),  # some reach the clamp
    "down_proj_bias": (0.0, 0.1),
    "layer_scalar": (0.8, 0.1),
}
LEARNED_BUFFERS = ("layer_scalar", "e_score_correction_bias", "expert_bias")


def randomise_tensor(name: str, tensor: torch.Tensor, inputs_axis: int = -1) -> None:
    noise = torch.randn_like(tensor)
    owner = name.removesuffix(".weight").removesuffix(".bias").rpartition(".")[2]
    if owner in OWN_DISTRIBUTIONS:
        mean, spread = OWN_DISTRIBUTIONS[owner]
        tensor.copy_(mean + noise * spread)
    elif tensor.dim() < 2:
        # Around the initial value, which is 1 for most norms but 0 for those that multiply by 1 + w.
        tensor.add_(noise * VECTOR_SPREAD)
    else:
        tensor.copy_(noise * tensor.shape[inputs_axis] ** -0.5)
    if owner in RESIDUAL_WRITERS:
        tensor.mul_(RESIDUAL_GAIN)
    if owner in VOCABULARIES:
        tensor.mul_(LOGIT_SPREAD)


@torch.no_grad()
def randomise(model: nn.Module) -> None:
    for path, module in model.named_modules():
        kind = type(module).__name__
        inputs_axis = -2 if isinstance(module, Conv1D) or kind == "GptOssExperts" else -1
        for name, parameter in module.named_parameters(path, recurse=False):
            randomise_tensor(name, parameter, inputs_axis)
        for name, buffer in module.named_buffers(path, recurse=False):
            if name.endswith(LEARNED_BUFFERS):
                randomise_tensor(name, buffer)
        if kind == "GptOssExperts":
            module.get_parameter("down_proj").div_(8)  # its inputs are that much larger
    # Gemma 4 leaves it to the key norm to scale the attention scores down. DiffusionGemma has each twice.
    unscaled = [module for module in model.modules() if getattr(module, "scaling", None) == 1]
    for weight in {module.k_norm.weight for module in unscaled if getattr(module, "k_norm", None)}:
        weight.mul_(len(weight) ** -0.5)


@torch.no_grad()
def balance_towers(model: nn.Module) -> None:
    """Gives a patch's pixels and its position similar shares in its embedding, and makes every clamp bite."""
    for name, parameter in model.named_parameters():
        if name.endswith(("position_embedding_table", "pos_embedding")):
            parameter.normal_(std=0.5)
        elif re.search(TOWER_WRITERS, name):
            parameter.mul_(RESIDUAL_GAIN)
    for name, buffer in model.named_buffers():
        if name.endswith(("put_min", "put_max")):
            buffer.uniform_(1.2, 2.4).mul_(-1 if name.endswith("min") else 1)
        elif name.endswith("std_bias"):
            buffer.normal_(std=3)
        elif name.endswith("std_scale"):
            buffer.uniform_(0.05, 0.2)
    for path, module in model.named_modules():
        if isinstance(module, nn.Conv2d | nn.Conv3d):
            module.weight.normal_(std=module.weight[0].numel() ** -0.5)
        elif isinstance(module, nn.Embedding) and path.endswith(("pos_embed", "position_embedding")):
            module.weight.normal_(std=0.5)
