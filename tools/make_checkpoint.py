#!/usr/bin/env python3
"""Writes a random checkpoint that can be served, with an outside implementation's logits for it."""

import argparse
from pathlib import Path

from random_checkpoint.diffusion.recipes import DIFFUSION_RECIPES
from random_checkpoint.drafter_recipes import DRAFTER_RECIPES
from random_checkpoint.media_recipes import MEDIA_RECIPES
from random_checkpoint.recipes import FULL_SIZE_RECIPES, RECIPES
from random_checkpoint.speech_recipes import SPEECH_RECIPES


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    known = MEDIA_RECIPES | RECIPES
    names = sorted([*known, *DIFFUSION_RECIPES, *DRAFTER_RECIPES, *SPEECH_RECIPES])
    parser.add_argument("model_type", choices=names, metavar="MODEL_TYPE", help=", ".join(names))
    parser.add_argument("folder", type=Path, metavar="DIR", help="a new or empty folder")
    variant = parser.add_mutually_exclusive_group()
    variant.add_argument("--media", action="store_true", help="with encoders, where a type can do without")
    variant.add_argument(
        "--full-size",
        action="store_true",
        help=f"a published model's shape, with outlier channels ({', '.join(FULL_SIZE_RECIPES)})",
    )
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()

    folder: Path = arguments.folder
    recipes = FULL_SIZE_RECIPES if arguments.full_size else MEDIA_RECIPES if arguments.media else known
    recipe = recipes.get(arguments.model_type)
    if recipe is None and recipes is not known:
        parser.error(f"that option knows only {', '.join(recipes)}")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        parser.error(f"{folder} exists and is not an empty folder")

    # Importing PyTorch takes seconds, so it waits until the arguments are known to be good.
    if recipe is None and arguments.model_type in DIFFUSION_RECIPES:
        from random_checkpoint.diffusion.writer import write_diffusion

        write_diffusion(DIFFUSION_RECIPES[arguments.model_type], folder, arguments.seed)
    elif arguments.model_type in SPEECH_RECIPES:
        from random_checkpoint.speech import write_speech_model

        write_speech_model(SPEECH_RECIPES[arguments.model_type], folder, arguments.seed)
    elif recipe is None:
        from random_checkpoint.drafter_writer import write_drafter

        write_drafter(arguments.model_type, folder, arguments.seed)
    else:
        from random_checkpoint.writer import write_checkpoint

        write_checkpoint(recipe, folder, arguments.seed)


if __name__ == "__main__":
    main()
