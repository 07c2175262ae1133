"""diffusion_folders.py TREADLE FAMILY DIR: writes a new checkpoint and four conversions, with every logit.

It is a program of its own because mlx-vlm replaces transformers' processors in the process that uses it.
"""

import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from random_checkpoint.diffusion.mlx_models import convert_with_mlx_vlm
from random_checkpoint.diffusion.recipes import DIFFUSION_RECIPES
from random_checkpoint.diffusion.writer import write_diffusion, write_golden

treadle, family, root = sys.argv[1], sys.argv[2], Path(sys.argv[3])
recipe = DIFFUSION_RECIPES[family]
original = root / "original"
write_diffusion(recipe, original, seed=1, all_rows=True)
for name, flags in {"floats": (), "four_bits": ("-q",)}.items():
    convert_with_mlx_vlm(original, root / f"mlx_vlm_{name}", quantise=bool(flags))
    target = root / f"treadle_{name}"
    subprocess.run([treadle, "convert", "--hf-path", original, "--mlx-path", target, *flags], check=True)

# Conversions in floats have the same weights, so the original's goldens hold for them too.
for converter in ("mlx_vlm", "treadle"):
    write_golden(
        root / f"{converter}_four_bits",
        DIFFUSION_RECIPES[f"{family}_mlx"].cases,
        with_transformers=False,
        all_rows=True,
    )
    for pattern in ("golden.safetensors", "cases.json", "conversation.json", "*.png"):
        for file in original.glob(pattern):
            shutil.copy(file, root / f"{converter}_floats")

if family == "diffusion_gemma":
    # Predictions are fed back through the embedding 32,768 tokens at a time.
    model = replace(recipe.model, config={**recipe.model.config, "vocab_size": 40000})
    write_diffusion(
        replace(recipe, model=model, cases={"few_steps": recipe.cases["few_steps"]}), root / "wide", 1
    )
