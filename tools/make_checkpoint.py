#!/usr/bin/env python3
"""Writes a random checkpoint that can be served, with an outside implementation's logits for it."""

import argparse
from pathlib import Path

from random_checkpoint.recipes import FULL_SIZE_RECIPES, RECIPES


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model_type", choices=RECIPES, metavar="MODEL_TYPE", help=", ".join(RECIPES))
    parser.add_argument("folder", type=Path, metavar="DIR", help="a new or empty folder")
    parser.add_argument(
        "--full-size",
        action="store_true",
        help=f"a published model's shape, with outlier channels ({', '.join(FULL_SIZE_RECIPES)})",
    )
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()

    folder: Path = arguments.folder
    recipe = (FULL_SIZE_RECIPES if arguments.full_size else RECIPES).get(arguments.model_type)
    if recipe is None:
        parser.error(f"--full-size knows only {', '.join(FULL_SIZE_RECIPES)}")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        parser.error(f"{folder} exists and is not an empty folder")

    # Importing PyTorch takes seconds, so it waits until the arguments are known to be good.
    from random_checkpoint.writer import write_checkpoint

    write_checkpoint(recipe, folder, arguments.seed)


if __name__ == "__main__":
    main()
