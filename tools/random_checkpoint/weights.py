"""Random weights under which every part of a model shows in its logits."""

import torch
from torch import nn
from transformers.pytorch_utils import Conv1D

# Unit gain gives attention scores of unit spread: sharp enough that a wrong position shows. Layers write
# into the residual stream more weakly, or they would magnify rounding up to the tuned back ends' bounds.
RESIDUAL_GAIN = 0.3
RESIDUAL_WRITERS = ("o_proj", "out_proj", "down_proj", "c_proj")
LOGIT_SPREAD = 2.0
VECTOR_SPREAD = 0.2


@torch.no_grad()
def randomise(model: nn.Module) -> None:
    for path, module in model.named_modules():
        for parameter in module.parameters(recurse=False):
            noise = torch.randn_like(parameter)
            if parameter.dim() < 2:
                # Around the initial value, which is 1 for most norms but 0 for those that multiply by 1 + w.
                parameter.add_(noise * VECTOR_SPREAD)
            else:
                fan_in = parameter.shape[0 if isinstance(module, Conv1D) else -1]
                parameter.copy_(noise * fan_in**-0.5)
            if path.endswith(RESIDUAL_WRITERS):
                parameter.mul_(RESIDUAL_GAIN)
            if isinstance(module, nn.Embedding) or path.endswith("lm_head"):
                parameter.mul_(LOGIT_SPREAD)
