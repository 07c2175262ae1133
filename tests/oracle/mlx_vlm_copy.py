"""mlx_vlm_copy.py SOURCE TARGET [quantise]: loads a folder in mlx-vlm, and saves its parameters in float32.

It is a program of its own because mlx-vlm replaces transformers' processors in the process that uses it.
"""

import json
import shutil
import sys
from pathlib import Path

import mlx.core as mx
from mlx import nn
from mlx.utils import tree_flatten
from mlx_vlm.utils import load_model


def fits_groups(_path, module):
    return hasattr(module, "to_quantized") and module.weight.shape[-1] % 32 == 0


source, target = map(Path, sys.argv[1:3])
model = load_model(source)
model.set_dtype(mx.float32)
shutil.copytree(source, target, ignore=shutil.ignore_patterns("model*.safetensors*"))
if sys.argv[3:]:
    nn.quantize(model, 32, 8, class_predicate=fits_groups)
    config = json.loads((target / "config.json").read_text())
    (target / "config.json").write_text(json.dumps(config | {"quantization": {"group_size": 32, "bits": 8}}))
weights = dict(tree_flatten(model.parameters()))
mx.save_safetensors(str(target / "model.safetensors"), weights, {"format": "mlx"})
