"""A conversation with images and sounds, and what transformers makes of it."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import torch
from PIL import Image, ImageDraw
from safetensors.numpy import save_file
from transformers import (
    AutoImageProcessor,
    AutoModelForImageTextToText,
    AutoProcessor,
    AutoTokenizer,
    Gemma4ImageProcessorPil,
    Gemma4UnifiedImageProcessor,
)

from .golden import Logits, Tokens
from .recipe import Media

Conversation = list[dict[str, Any]]

# Large enough to be scaled down, near a multiple of nothing, and small enough to be scaled up.
IMAGE_SIZES = ((149, 97), (37, 53), (9, 7))
CLIP_SECONDS = (1.37, 0.21)
SAMPLE_RATE = 16000
KEPT_ROWS = 32


def draw_picture(width: int, height: int, random: np.random.Generator) -> Image.Image:
    def colour() -> tuple[int, ...]:
        return tuple(random.integers(256, size=3).tolist())

    image = Image.new("RGB", (width, height), colour())
    canvas = ImageDraw.Draw(image)
    for _ in range(40):
        corners = random.random((3, 2)) * (width, height)
        canvas.polygon(corners.flatten().tolist(), fill=colour())
    return image


def write_clip(path: Path, seconds: float, random: np.random.Generator) -> None:
    time = np.arange(int(seconds * SAMPLE_RATE)) / SAMPLE_RATE
    sweeps = [np.sin(2 * np.pi * time * (start + 900 * time)) for start in random.uniform(100, 3000, size=3)]
    soundfile.write(path, sum(sweeps) / 5 + random.normal(0, 0.02, len(time)), SAMPLE_RATE)


def write_conversation(folder: Path, with_audio: bool, seed: int) -> Conversation:
    """Writes conversation.json, whose parts name their files."""
    random = np.random.default_rng(seed)
    images = [{"type": "image", "path": f"image{index}.png"} for index in range(len(IMAGE_SIZES))]
    for part, size in zip(images, IMAGE_SIZES, strict=True):
        draw_picture(*size, random).save(folder / part["path"])
    clips = [
        {"type": "audio", "path": f"clip{index}.flac"} for index in range(len(CLIP_SECONDS)) if with_audio
    ]
    for part, seconds in zip(clips, CLIP_SECONDS, strict=False):
        write_clip(folder / part["path"], seconds, random)

    def text(words: str) -> dict[str, str]:
        return {"type": "text", "text": words}

    conversation: Conversation = [
        {"role": "user", "content": [images[0], text("What is the weaver doing?"), *clips[:1]]},
        {"role": "assistant", "content": [text("She presses the treadle.")]},
        {
            "role": "user",
            "content": [text("And in these?\n"), *clips[1:], *images[1:], text("\nIs it raining?")],
        },
    ]
    (folder / "conversation.json").write_text(json.dumps(conversation, indent=2) + "\n")
    return conversation


def paths_of(conversation: Conversation, kind: str) -> list[str]:
    return [part["path"] for message in conversation for part in message["content"] if part["type"] == kind]


class UnifiedWithPillow(Gemma4UnifiedImageProcessor):
    """transformers has no Pillow processor for this family, so it borrows the resizing of Gemma 4's."""

    def aspect_ratio_preserving_resize(
        self, image: torch.Tensor, *sizes: Any, **settings: Any
    ) -> torch.Tensor:
        pillow = Gemma4ImageProcessorPil()
        return torch.tensor(pillow.aspect_ratio_preserving_resize(image.numpy(), *sizes, **settings))


def pillow_processor(folder: Path) -> Any:
    processor = AutoProcessor.from_pretrained(folder)
    if isinstance(processor.image_processor, Gemma4UnifiedImageProcessor):
        processor.image_processor = UnifiedWithPillow.from_pretrained(folder)
    else:
        processor.image_processor = AutoImageProcessor.from_pretrained(folder, backend="pil")
    return processor


def processed(folder: Path, conversation: Conversation, files: Path, **settings: Any) -> Any:
    """The model's inputs for a conversation whose files lie in `files`."""
    processor = pillow_processor(folder)
    template = processor.chat_template or AutoTokenizer.from_pretrained(folder).chat_template
    prompt = processor.tokenizer.apply_chat_template(
        conversation, chat_template=template, add_generation_prompt=True, tokenize=False
    )
    media: dict[str, Any] = {}
    if images := paths_of(conversation, "image"):
        media["images"] = [[Image.open(files / path) for path in images]]
    if clips := paths_of(conversation, "audio"):
        media["audio"] = [soundfile.read(files / path, dtype="float32")[0] for path in clips]
    return processor(text=[prompt], **media, **settings, add_special_tokens=False, return_tensors="pt")


@torch.no_grad()
def transformers_media_logits(folder: Path, conversation: Conversation, files: Path) -> tuple[Tokens, Logits]:
    inputs = processed(folder, conversation, files)
    model = AutoModelForImageTextToText.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager"
    )
    return inputs["input_ids"][0].numpy().astype(np.int32), model(**inputs).logits[0].numpy()


def write_media_golden(folder: Path, media: Media, seed: int) -> None:
    for name, settings in media.files.items():
        (folder / name).write_text(json.dumps(settings, indent=2) + "\n")
    conversation = write_conversation(folder, "audio" in media.markers, seed)
    tokens, logits = transformers_media_logits(folder, conversation, folder)
    if not np.isfinite(logits).all():
        raise ValueError(f"the logits of {folder} are not finite")
    rows = np.linspace(0, len(tokens) - 1, KEPT_ROWS).astype(np.int32)
    tensors: dict[str, Any] = {"tokens": tokens, "rows": rows, "logits": logits[rows]}
    image_processor = pillow_processor(folder).image_processor

    def alone(kind: str, path: str, **settings: Any) -> dict[str, Any]:
        message = {"role": "user", "content": [{"type": kind, "path": path}]}
        return {
            key: np.asarray(value) for key, value in processed(folder, [message], folder, **settings).items()
        }

    for path in paths_of(conversation, "image"):
        levels = alone("image", path, do_rescale=False, do_normalize=False)
        for index, picture in enumerate(media.pictures(levels, image_processor)):
            tensors[f"{path}.{index}"] = np.ascontiguousarray(picture, dtype=np.uint8)
    for path in paths_of(conversation, "audio"):
        sound = alone("audio", path)
        tensors[path] = sound["input_features"][sound["input_features_mask"]]
    save_file(tensors, folder / "golden.safetensors")
