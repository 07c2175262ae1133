"""Models that take images or sounds. Those in tests/media_goldens are written from here."""

import math
from dataclasses import replace
from typing import Any

from .recipe import Media, Recipe, decoder, rope, special_token_id
from .recipes import FULL, QWEN_EXPERTS, QWEN_MROPE, RECIPES, SLIDING, gemma4, qwen_hybrid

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
PLAIN_TOWER = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
GEMMA3_TOKENS = {"boi": "<start_of_image>", "eoi": "<end_of_image>", "image": "<image_soft_token>"}
GEMMA4_TOKENS = {
    "boi": "<|image>",
    "image": "<|image|>",
    "eoi": "<image|>",
    "boa": "<|audio>",
    "audio": "<|audio|>",
    "eoa": "<audio|>",
    "video": "<|video|>",
}
GEMMA4_TOWER = PLAIN_TOWER | {
    "num_key_value_heads": 2,
    "head_dim": 16,
    "patch_size": 2,
    "position_embedding_size": 210,
    "rms_norm_eps": 1e-3,
}
CONFORMER = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "subsampling_conv_channels": [24, 8],
    "attention_logit_cap": 4.0,
    "rms_norm_eps": 1e-3,
    "output_proj_dims": 64,
}
PIXTRAL_TOKENS = ("[IMG]", "[IMG_BREAK]", "[IMG_END]")


def qwen_pictures(result: Any, processor: Any) -> list[Any]:
    _, rows, columns = result["image_grid_thw"][0]
    group, patch = processor.merge_size, processor.patch_size
    shape = (rows // group, columns // group, group, group, 3, processor.temporal_patch_size, patch, patch)
    first_frame = result["pixel_values"].reshape(shape)[:, :, :, :, :, 0]
    return [first_frame.transpose(0, 2, 5, 1, 3, 6, 4).reshape(rows * patch, columns * patch, 3)]


def idefics_pictures(result: Any, _processor: Any) -> list[Any]:
    return list(result["pixel_values"][0].transpose(0, 2, 3, 1))


def plain_pictures(result: Any, _processor: Any) -> list[Any]:
    return list(result["pixel_values"].transpose(0, 2, 3, 1))


def gemma4_pictures(result: Any, _processor: Any) -> list[Any]:
    columns, rows = result["image_position_ids"][0].max(axis=0) + 1
    patches = result["pixel_values"][0, : rows * columns]
    patch = math.isqrt(patches.shape[1] // 3)
    lines = patches.reshape(rows, columns, patch, patch, 3).transpose(0, 2, 1, 3, 4)
    return [lines.reshape(rows * patch, columns * patch, 3)]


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
    tower = PLAIN_TOWER | {"image_size": tile, "patch_size": patch}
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


def named_tokens(tokens: dict[str, str]) -> dict[str, Any]:
    return {"extra_special_tokens": {f"{name}_token": token for name, token in tokens.items()}}


def gemma3() -> Recipe:
    tokens = tuple(GEMMA3_TOKENS.values())
    processor = {"processor_class": "Gemma3Processor"}
    pixels = {"image_processor_type": "Gemma3ImageProcessor", "size": {"height": 58, "width": 58}}
    files: dict[str, dict[str, Any]] = {
        "processor_config.json": processor | {"image_seq_length": 49},  # longer than the window
        "preprocessor_config.json": processor | pixels,
    }
    return replace(
        RECIPES["gemma3"],
        wrapper={
            "model_type": "gemma3",
            "vision_config": PLAIN_TOWER | {"image_size": 58, "patch_size": 4, "vision_use_head": False},
            "mm_tokens_per_image": 49,
            **{f"{name}_token_index": special_token_id(tokens, one) for name, one in GEMMA3_TOKENS.items()},
        },
        media=Media(files, tokens, {"image": tokens[0]}, plain_pictures, named_tokens(GEMMA3_TOKENS)),
    )


def gemma4_with(
    model_type: str, text: dict[str, Any], vision: dict[str, Any], audio: dict[str, Any] | None, **sound: Any
) -> Recipe:
    family = "Gemma4Unified" if model_type == "gemma4_unified" else "Gemma4"
    settings = {
        "processor_class": f"{family}Processor",
        "image_processor": {
            "image_processor_type": f"{family}ImageProcessor",
            "patch_size": vision["patch_size"],
            "max_soft_tokens": 70,
        },
        "feature_extractor": {"feature_extractor_type": f"{family}AudioFeatureExtractor", **sound},
        "video_processor": {"video_processor_type": f"{family}VideoProcessor"},
    }
    tokens = tuple(GEMMA4_TOKENS.values())
    ids = {f"{name}_token_id": special_token_id(tokens, token) for name, token in GEMMA4_TOKENS.items()}
    ids["eoa_token_index"] = ids.pop("eoa_token_id")
    markers = {kind: GEMMA4_TOKENS[kind] for kind in (("image", "audio") if audio else ("image",))}
    return Recipe(
        f"{model_type}_text",
        text | {"pad_token_id": 1},
        old_spelling=False,
        published={"per_layer_config": None, "global_head_dim": text["global_head_dim"]},
        wrapper={"model_type": model_type, "vision_config": vision, "audio_config": audio, **ids},
        media=Media(
            {"processor_config.json": settings}, tokens, markers, gemma4_pictures, named_tokens(GEMMA4_TOKENS)
        ),
    )


def mistral3() -> Recipe:
    processor = {"processor_class": "PixtralProcessor", "patch_size": 4}
    pixels = {"image_processor_type": "PixtralImageProcessor", "size": {"longest_edge": 70}}
    files = {
        "processor_config.json": processor | {"spatial_merge_size": 2},
        "preprocessor_config.json": processor | pixels,
    }
    tower = {"model_type": "pixtral", "patch_size": 4, "image_size": 72, "head_dim": 16, "hidden_act": "silu"}
    return replace(
        RECIPES["ministral3"],
        wrapper={
            "model_type": "mistral3",
            "vision_config": PLAIN_TOWER | tower,
            "image_token_index": special_token_id(PIXTRAL_TOKENS, "[IMG]"),
        },
        media=Media(files, PIXTRAL_TOKENS, {"image": "[IMG]"}, plain_pictures),
    )


MEDIA_RECIPES = {
    "gemma3": gemma3(),
    # As E2B is: clipped towers with more layers than the language model has keys, and per-layer embeddings.
    "gemma4": gemma4_with(
        "gemma4",
        gemma4(
            num_hidden_layers=4,
            intermediate_size=32,
            layer_types=[SLIDING, FULL, SLIDING, FULL],
            num_kv_shared_layers=2,
            hidden_size_per_layer_input=32,
            vocab_size_per_layer_input=320,
        ),
        GEMMA4_TOWER | {"num_hidden_layers": 3, "use_clipped_linears": True},
        CONFORMER,
        feature_size=24,
    ),
    # As the large models are, with a window shorter than an image.
    "gemma4_large": gemma4_with(
        "gemma4",
        gemma4(hidden_size_per_layer_input=0, use_bidirectional_attention="vision"),
        GEMMA4_TOWER | {"head_dim": 24, "num_key_value_heads": 1, "standardize": True},
        None,
    ),
    "gemma4_unified": gemma4_with(
        "gemma4_unified",
        gemma4(),
        {"patch_size": 2, "mm_embed_dim": 32, "output_proj_dims": 32, "mm_posemb_size": 70},
        {"audio_embed_dim": 640},
    ),
    "mistral3": mistral3(),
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
