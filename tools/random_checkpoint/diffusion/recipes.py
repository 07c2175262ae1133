"""The committed diffusion goldens, and the generations that each records."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ..media_recipes import GEMMA4_TOWER, gemma4_with
from ..recipe import Recipe, decoder
from ..recipes import RECIPES, gemma4

# The last id of the tiny vocabulary. No training text gives it.
MASK_TOKEN = 319


@dataclass(frozen=True)
class Case:
    # 0 stands for a conversation with images.
    prompt_length: int
    max_tokens: int
    # Request fields: the tunables, `temperature`, `top_k` and `top_p`.
    settings: Mapping[str, Any] = field(default_factory=dict)
    # If set, the token that would come at this place is made an end token.
    end_at: int | None = None


@dataclass(frozen=True)
class DiffusionRecipe:
    model: Recipe
    cases: Mapping[str, Case]
    generation_config: Mapping[str, Any] | None = None
    # Converted by mlx-vlm to its layout and to four bits.
    converted: bool = False

    def in_mlx(self, *cases: str) -> "DiffusionRecipe":
        return replace(self, cases={name: self.cases[name] for name in cases}, converted=True)


def case(prompt_length: int, max_tokens: int, end_at: int | None = None, **settings: Any) -> Case:
    return Case(prompt_length, max_tokens, settings, end_at)


def nemotron_case(prompt_length: int, max_tokens: int, **settings: Any) -> Case:
    return case(prompt_length, max_tokens, generation_mode="diffusion", block_length=12, **settings)


def diffusion_gemma() -> Recipe:
    text = gemma4(
        num_global_key_value_heads=1,
        num_experts=4,
        top_k_experts=2,
        moe_intermediate_size=64,
        final_logit_softcapping=30.0,
        use_bidirectional_attention="vision",
    )
    recipe = gemma4_with("diffusion_gemma", text, GEMMA4_TOWER | {"model_type": "gemma4_vision"}, None)
    kept = ("model_type", "vision_config", "boi_token_id", "image_token_id", "eoi_token_id")
    return replace(
        recipe,
        published={**recipe.published, "dtype": recipe.dtype, "num_global_key_value_heads": 1},
        wrapper={key: value for key, value in (recipe.wrapper or {}).items() if key in kept}
        | {"canvas_length": 24},
        fused_experts=True,
    )


DIFFUSION_GEMMA = DiffusionRecipe(
    diffusion_gemma(),
    {
        "greedy": case(50, 60),
        "sampled": case(17, 48, temperature=1.0),
        "few_steps": case(70, 30, max_denoising_steps=3),
        "images": case(0, 30),
        "restless": case(5, 48, stability_steps=0),
        "patient": case(5, 48, stability_steps=2),
        "ended": case(30, 72, end_at=30),
        "confidence": case(
            45, 48, diffusion_sampler="confidence-threshold", threshold=0.9999, temperature=0.7
        ),
        "short_canvases": case(
            61, 21, threshold=0.99, diffusion_max_canvas_length=16, diffusion_min_canvas_length=7
        ),
    },
    generation_config={
        "max_denoising_steps": 10,
        "t_min": 0.3,
        "t_max": 0.9,
        "sampler_config": {"_cls_name": "EntropyBoundSamplerConfig", "entropy_bound": 0.5},
        "stability_threshold": 1,
        "confidence_threshold": 0.05,
    },
)

LLADA2 = DiffusionRecipe(
    Recipe(
        "llada2_moe",
        decoder(
            tie_word_embeddings=False,
            intermediate_size=64,
            rope_theta=100.0,
            partial_rotary_factor=0.5,
            num_experts=6,
            num_experts_per_tok=3,
            num_shared_experts=1,
            moe_intermediate_size=64,
            n_group=3,
            topk_group=2,
            routed_scaling_factor=2.5,
            first_k_dense_replace=1,
            mask_token_id=MASK_TOKEN,
        ),
    ),
    {
        "defaults": case(50, 40),
        "across_pages": case(117, 30, block_length=12, threshold=0.6),
        "falling": case(16, 16, block_length=8, max_denoising_steps=8, threshold=0.99, min_threshold=0.1),
        "capped": case(3, 32, block_length=10, threshold=0.2, max_transfer_per_step=3),
        "out_of_steps": case(9, 14, block_length=8, max_denoising_steps=3, threshold=1.0),
        "editing": case(21, 35, block_length=8, threshold=0.5, editing_threshold=0.7, max_post_steps=4),
        "settling": case(60, 36, block_length=12, threshold=0.5, editing_threshold=0.98, stability_steps=1),
        "ended": case(
            8, 40, end_at=12, block_length=16, threshold=0.4, editing_threshold=0.9, max_post_steps=4
        ),
        "sampled": case(5, 32, block_length=16, threshold=0.7, temperature=1.5, top_k=9, top_p=0.9),
    },
)

NEMOTRON = DiffusionRecipe(
    Recipe(
        "nemotron_labs_diffusion",
        dict(RECIPES["ministral3"].config) | {"tie_word_embeddings": False, "mask_token_id": MASK_TOKEN},
    ),
    {
        "autoregressive": case(60, 10),
        "defaults": case(45, 40, generation_mode="diffusion"),
        "few_steps": nemotron_case(9, 25, max_denoising_steps=3),
        "capped": nemotron_case(
            20, 24, diffusion_sampler="cumulative_error", threshold=0.1, max_transfer_per_step=3
        ),
        "fixed": nemotron_case(7, 24, diffusion_sampler="fixed", threshold=0.5, num_to_transfer=4),
        "ref": nemotron_case(11, 24, diffusion_sampler="confidence_threshold_ref", threshold=0.6),
        "bound": nemotron_case(13, 24, diffusion_sampler="confidence_threshold_bound", min_threshold=0.6),
        "cumulative": nemotron_case(15, 24, diffusion_sampler="cumulative_error", threshold=0.4),
        "sampled": nemotron_case(5, 30, threshold=0.7, temperature=1.5, top_k=9, top_p=0.9),
        "ended": nemotron_case(30, 36, end_at=17, threshold=0.5),
        "speculative": case(58, 12, generation_mode="linear_speculative"),
        # Only so hot a draw makes a random model's drafts right, and so its window grow.
        "speculative_hot": case(6, 100, generation_mode="linear_speculative", temperature=3000.0),
    },
)

DIFFUSION_RECIPES = {
    "diffusion_gemma": DIFFUSION_GEMMA,
    "diffusion_gemma_mlx": DIFFUSION_GEMMA.in_mlx("sampled"),
    "llada2_moe": LLADA2,
    "llada2_moe_mlx": LLADA2.in_mlx("across_pages"),
    "nemotron_labs_diffusion": NEMOTRON,
    "nemotron_labs_diffusion_mlx": NEMOTRON.in_mlx("bound", "speculative"),
}
