"""Times a Qwen3.5 image encoder with random bf16 weights in Treadle and in transformers, and prints a table.

Treadle starts from resized pixels in host memory. transformers starts from its processor's tensor, already on
the device, in the faster of its types. The two run in turn, and times are medians over the rounds.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from transformers import AutoConfig, AutoModelForImageTextToText

GOLDEN = Path(__file__).resolve().parent.parent / "tests" / "media_goldens" / "qwen3_5"
PATCH = 16
# Depth, width, heads, the MLP's width and the output's.
TOWERS = {"0.8b": (12, 768, 12, 3072, 1024), "9b": (27, 1152, 16, 4304, 4096)}


def write_model(folder: Path, tower: str, depth: int | None, device: str) -> Any:
    """Puts the tower beside a golden's tiny language model, and returns it."""
    layers, width, heads, inner, output = TOWERS[tower]
    settings = json.loads((GOLDEN / "config.json").read_text())
    settings["text_config"]["hidden_size"] = output
    settings["vision_config"] = {
        "depth": depth or layers,
        "hidden_size": width,
        "num_heads": heads,
        "intermediate_size": inner,
        "out_hidden_size": output,
        "patch_size": PATCH,
    }
    config = AutoConfig.for_model(**settings)
    with torch.device(device):
        model = AutoModelForImageTextToText.from_config(config, dtype=torch.bfloat16)
    model.save_pretrained(folder)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        (folder / name).write_bytes((GOLDEN / name).read_bytes())
    (folder / "preprocessor_config.json").write_text(json.dumps({"max_pixels": 1 << 24}))
    return model.model.visual.eval()


def time_treadle(options: argparse.Namespace, folder: Path) -> float:
    command = [options.treadle, "bench", "--json", "--model", folder, "--image", folder / "image.png"]
    command += ["--device", options.device, "--threads", options.threads, "-n", options.repeats]
    result = subprocess.run([str(word) for word in command], capture_output=True, text=True, check=False)
    if result.returncode != 0:
        sys.exit(result.stderr)
    return float(json.loads(result.stdout)["encode_seconds"])


@torch.inference_mode()
def time_transformers(options: argparse.Namespace, tower: Any, dtype: torch.dtype) -> float:
    side = options.side // PATCH
    pixels = torch.randn(side * side, 3 * 2 * PATCH * PATCH, dtype=dtype, device=options.device)
    grid = torch.tensor([[1, side, side]], device=options.device)
    tower.to(dtype)
    seconds = []
    for _ in range(options.repeats + 1):
        start = time.perf_counter()
        tower(pixels, grid_thw=grid).pooler_output[0, 0].item()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--treadle", type=Path, default=Path("build/treadle"))
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--towers", nargs="+", choices=TOWERS, default=list(TOWERS))
    parser.add_argument("--depth", type=int, help="so many blocks instead of the tower's own number")
    parser.add_argument("--side", type=int, default=1024, help="of the image, a multiple of 32")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    types = (torch.bfloat16,) if options.device == "cuda" else (torch.float32, torch.bfloat16)

    print("| Tower | Treadle, ms | transformers, ms | Ratio |\n|---|--:|--:|--:|")
    for name in options.towers:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            tower = write_model(folder, name, options.depth, options.device)
            noise = np.random.default_rng(0).integers(
                256, size=(options.side, options.side, 3), dtype=np.uint8
            )
            Image.fromarray(noise).save(folder / "image.png")
            rounds = [
                (time_treadle(options, folder), min(time_transformers(options, tower, one) for one in types))
                for _ in range(options.rounds)
            ]
        ours, theirs = (statistics.median(times) for times in zip(*rounds, strict=True))
        print(f"| {name} | {1e3 * ours:.1f} | {1e3 * theirs:.1f} | {theirs / ours:.2f} |", flush=True)


if __name__ == "__main__":
    main()
