"""Models that take images or sounds. Those in tests/media_goldens are written from here."""

from dataclasses import replace
from typing import Any

from .recipe import Media, Recipe, decoder, rope, special_token_id
from .recipes import QWEN_EXPERTS, QWEN_MROPE, qwen_hybrid

QWEN_TOKENS = ("<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>")
QWEN_TOKEN_IDS = {
    f"{name}_token_id": special_token_id(QWEN_TOKENS, token)
    for name, token in zip(("vision_start", "vision_end", "image", "video"), QWEN_TOKENS, strict=True)
}
QWEN_TOWER = {
    "hidden_size": 32,
    "intermediate_size": 44,
    "depth": 2,
    "num_heads": 2,
    "patch_size": 4,
    "out_hidden_size": 64,
}
QWEN3_TOWER = QWEN_TOWER | {"num_position_embeddings": 49}
QWEN3_PIXELS = {
    "size": {"shortest_edge": 16 * 16, "longest_edge": 72 * 72},
    "image_mean": [0.5] * 3,
    "image_std": [0.5] * 3,
}
QWEN3_MROPE = rope(100.0, mrope_interleaved=True, mrope_section=[6, 5, 5])
TILE_LABELS = tuple(f"<row_{row}_col_{column}>" for row in (1, 2, 3) for column in (1, 2, 3))
IDEFICS_TOKENS = ("<image>", "<fake_token_around_image>", "<global-img>", "<end_of_utterance>", *TILE_LABELS)


def qwen_pictures(result: Any, processor: Any) -> list[Any]:
    _, rows, columns = result["image_grid_thw"][0]
    group, patch = processor.merge_size, processor.patch_size
    shape = (rows // group, columns // group, group, group, 3, processor.temporal_patch_size, patch, patch)
    first_frame = result["pixel_values"].reshape(shape)[:, :, :, :, :, 0]
    return [first_frame.transpose(0, 2, 5, 1, 3, 6, 4).reshape(rows * patch, columns * patch, 3)]


def idefics_pictures(result: Any, _processor: Any) -> list[Any]:
    return list(result["pixel_values"][0].transpose(0, 2, 3, 1))


def qwen(model_type: str, text: dict[str, Any], tower: dict[str, Any], pixels: dict[str, Any]) -> Recipe:
    settings = {
        "image_processor_type": "Qwen2VLImageProcessor",
        "processor_class": "Qwen2_5_VLProcessor" if model_type == "qwen2_5_vl" else "Qwen3VLProcessor",
        "patch_size": tower["patch_size"],
        **pixels,
    }
    markers = {"image": "<|vision_start|><|image_pad|><|vision_end|>"}
    return Recipe(
        f"{model_type}_text",
        text | {"intermediate_size": 64},
        old_spelling=False,
        wrapper={"model_type": model_type, "vision_config": tower, **QWEN_TOKEN_IDS},
        media=Media({"preprocessor_config.json": settings}, QWEN_TOKENS, markers, qwen_pictures),
    )


def idefics(model_type: str, *, tile: int, patch: int, group: int, **pixels: Any) -> Recipe:
    tower = {
        "hidden_size": 32,
        "intermediate_size": 64,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "image_size": tile,
        "patch_size": patch,
    }
    processor = {"processor_class": "Idefics3Processor"}
    files = {
        "processor_config.json": processor | {"image_seq_len": (tile // patch // group) ** 2},
        "preprocessor_config.json": {
            "image_processor_type": "Idefics3ImageProcessor",
            "max_image_size": {"longest_edge": tile},
            **processor,
            **pixels,
        },
    }
    return Recipe(
        "llama",
        decoder(intermediate_size=64, head_dim=16, tie_word_embeddings=False),
        wrapper={
            "model_type": model_type,
            "vision_config": tower,
            "scale_factor": group,
            "image_token_id": special_token_id(IDEFICS_TOKENS, "<image>"),
        },
        media=Media(files, IDEFICS_TOKENS, {"image": "<image>"}, idefics_pictures),
    )


MEDIA_RECIPES = {
    "qwen2_5_vl": replace(
        qwen(
            "qwen2_5_vl",
            decoder(head_dim=None, rope_parameters=rope(100.0, mrope_section=[2, 3, 3])),
            QWEN_TOWER | {"hidden_size": 48, "depth": 3, "window_size": 24, "fullatt_block_indexes": [1]},
            {"min_pixels": 16 * 16, "max_pixels": 72 * 72},
        ),
        published={
            "rope_parameters": None,
            "rope_theta": 100.0,
            "rope_scaling": {"type": "mrope", "mrope_section": [2, 3, 3]},
        },
    ),
    "qwen3_vl": qwen(
        "qwen3_vl",
        decoder(
            num_hidden_layers=3, num_attention_heads=2, num_key_value_heads=1, rope_parameters=QWEN3_MROPE
        ),
        QWEN3_TOWER | {"depth": 3, "deepstack_visual_indexes": [0, 1]},
        QWEN3_PIXELS,
    ),
    "qwen3_vl_moe": qwen(
        "qwen3_vl_moe",
        decoder(**QWEN_EXPERTS | {"moe_intermediate_size": 16}, rope_parameters=QWEN3_MROPE),
        QWEN3_TOWER | {"deepstack_visual_indexes": [0]},
        QWEN3_PIXELS,
    ),
    "qwen3_5": replace(
        qwen("qwen3_5", qwen_hybrid(rope_parameters=QWEN_MROPE), QWEN3_TOWER, QWEN3_PIXELS),
        published={"full_attention_interval": 2},
    ),
    "qwen3_5_moe": replace(
        qwen(
            "qwen3_5_moe",
            qwen_hybrid(**QWEN_EXPERTS, shared_expert_intermediate_size=64, rope_parameters=QWEN_MROPE),
            QWEN3_TOWER | {"hidden_size": 144},  # heads of 72, as published
            QWEN3_PIXELS,
        ),
        published={"full_attention_interval": 2},
        fused_experts=True,
    ),
    "idefics3": idefics("idefics3", tile=24, patch=4, group=3, size={"longest_edge": 60}),
    "smolvlm": idefics("smolvlm", tile=55, patch=2, group=9, do_resize=False),
}
