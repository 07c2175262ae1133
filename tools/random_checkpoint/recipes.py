"""The committed goldens. A new family is one entry in RECIPES."""

from typing import Any

from .recipe import MlxQuantization, Recipe, decoder, rope

SLIDING, FULL = "sliding_attention", "full_attention"
LLAMA3_ROPE = rope(
    5000.0,
    "llama3",
    factor=8.0,
    low_freq_factor=1.0,
    high_freq_factor=4.0,
    original_max_position_embeddings=128,
)
# Just enough of a tower that its tensors are in the file.
TOWER = {
    "hidden_size": 8,
    "intermediate_size": 8,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
    "patch_size": 2,
}
QWEN_TOWER = {
    "hidden_size": 8,
    "intermediate_size": 8,
    "depth": 1,
    "num_heads": 1,
    "patch_size": 2,
    "out_hidden_size": 64,
    "num_position_embeddings": 4,
}
QWEN_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
QWEN_MROPE = rope(1e3, partial_rotary_factor=0.25, mrope_interleaved=True, mrope_section=[2, 1, 1])


def qwen_hybrid(**changes: Any) -> dict[str, Any]:
    shape = {
        "layer_types": ["linear_attention", FULL],
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
        "linear_key_head_dim": 32,
        "linear_value_head_dim": 16,
        "intermediate_size": 64,
    }
    return decoder(**shape | changes)


def gemma4(**changes: Any) -> dict[str, Any]:
    shape = {
        "intermediate_size": 64,
        "head_dim": 16,
        "global_head_dim": 32,
        "sliding_window": 40,
        "layer_types": [SLIDING, FULL],
        "final_logit_softcapping": 6.0,
        "rope_parameters": {
            SLIDING: rope(100.0),
            FULL: rope(1e4, "proportional", partial_rotary_factor=0.25),
        },
    }
    return decoder(**shape | changes)


def long_rope(pairs: int) -> dict[str, Any]:
    return rope(
        1e4,
        "longrope",
        type="longrope",
        short_factor=[1 + pair / 10 for pair in range(pairs)],
        long_factor=[1.5 + pair for pair in range(pairs)],
    )


RECIPES = {
    "llama": Recipe("llama", decoder(tie_word_embeddings=False, rope_parameters=LLAMA3_ROPE)),
    "llama_linear": Recipe(
        "llama",
        decoder(attention_bias=True, mlp_bias=True, rope_parameters=rope(2000.0, "linear", factor=4.0)),
        dtype="float16",
    ),
    "llama_yarn": Recipe(
        "llama",
        decoder(rope_parameters=rope(5000.0, "yarn", factor=4.0, original_max_position_embeddings=512)),
    ),
    "mistral": Recipe(
        "mistral", decoder(sliding_window=40, rope_parameters=rope(20000.0)), old_spelling=False
    ),
    "qwen2": Recipe(
        "qwen2",
        decoder(hidden_size=128, intermediate_size=64, head_dim=None, rope_parameters=rope(1e6)),
        max_shard_size="200KB",
    ),
    "qwen3": Recipe("qwen3", decoder(head_dim=64, rope_parameters=rope(1e6))),
    "qwen3_mlx": Recipe(
        "qwen3",
        decoder(hidden_size=128, intermediate_size=256, rope_parameters=rope(1e6)),
        mlx=MlxQuantization(
            bits=4,
            group_size=64,
            overrides={
                "embed_tokens": (6, 64),
                "0.self_attn.q_proj": (5, 32),
                "0.self_attn.v_proj": (8, 128),
                "0.mlp.gate_proj": (3, 32),
                "0.mlp.down_proj": (6, 128),
                "1.self_attn.k_proj": None,
                "1.self_attn.o_proj": (8, 32),
                "1.mlp.up_proj": (2, 32),
                "1.mlp.down_proj": (4, 128),
            },
        ),
    ),
    "gpt2": Recipe(
        "gpt2",
        {
            "vocab_size": 320,
            "n_embd": 64,
            "n_layer": 2,
            "n_head": 2,
            "n_positions": 512,
            "n_ctx": 512,  # mlx-lm insists on it
            "layer_norm_epsilon": 1e-3,
        },
        dtype="float16",
    ),
    "qwen3_moe": Recipe(
        "qwen3_moe",
        decoder(**QWEN_EXPERTS, norm_topk_prob=True, rope_parameters=rope(1e6)),
        published={"num_experts": 4, "num_local_experts": None},
    ),
    "qwen3_next": Recipe(
        "qwen3_next",
        qwen_hybrid(
            **QWEN_EXPERTS, shared_expert_intermediate_size=64, mlp_only_layers=[1], rope_parameters=rope(1e3)
        ),
        published={"full_attention_interval": 2, "layer_types": None, "partial_rotary_factor": 0.25},
    ),
    "qwen3_5": Recipe(
        "qwen3_5_text",
        qwen_hybrid(
            num_hidden_layers=3,
            layer_types=["linear_attention", "linear_attention", FULL],
            rope_parameters=QWEN_MROPE,
        ),
        old_spelling=False,
        published={"full_attention_interval": 3},
        wrapper={"model_type": "qwen3_5", "vision_config": QWEN_TOWER},
    ),
    "qwen3_5_moe": Recipe(
        "qwen3_5_moe_text",
        qwen_hybrid(
            **QWEN_EXPERTS | {"moe_intermediate_size": 32},
            shared_expert_intermediate_size=64,
            rope_parameters=QWEN_MROPE,
        ),
        old_spelling=False,
        published={"full_attention_interval": 2},
        wrapper={"model_type": "qwen3_5_moe", "vision_config": QWEN_TOWER},
        fused_experts=True,
    ),
    "gemma3": Recipe(
        "gemma3_text",
        decoder(
            num_hidden_layers=3,
            intermediate_size=64,
            sliding_window=40,
            layer_types=[SLIDING, SLIDING, FULL],
            query_pre_attn_scalar=20,
            rope_parameters={SLIDING: rope(1e4), FULL: rope(1e6, "linear", factor=8.0)},
        ),
        old_spelling=False,
        published={
            "rope_parameters": None,
            "rope_scaling": {"rope_type": "linear", "factor": 8.0},
            "layer_types": None,
            "_sliding_window_pattern": None,
            "sliding_window_pattern": 3,
            "hidden_activation": None,
        },
        wrapper={
            "model_type": "gemma3",
            "vocab_size": 320,
            "vision_config": TOWER | {"image_size": 4},
            "mm_tokens_per_image": 4,
        },
    ),
    "gemma4": Recipe(
        "gemma4_text",
        gemma4(
            num_hidden_layers=5,
            intermediate_size=32,
            layer_types=[SLIDING, FULL, SLIDING, SLIDING, FULL],
            num_kv_shared_layers=2,
            use_double_wide_mlp=True,
            hidden_size_per_layer_input=16,
            vocab_size_per_layer_input=320,
        ),
        old_spelling=False,
        published={"per_layer_config": None, "global_head_dim": 32},
        wrapper={"model_type": "gemma4", "vocab_size": 320},
    ),
    "gemma4_moe": Recipe(
        "gemma4_text",
        gemma4(
            attention_k_eq_v=True,
            num_global_key_value_heads=1,
            hidden_size_per_layer_input=0,
            enable_moe_block=True,
            num_experts=4,
            top_k_experts=2,
            moe_intermediate_size=64,
        ),
        old_spelling=False,
        published={"per_layer_config": None, "global_head_dim": 32, "num_global_key_value_heads": 1},
    ),
    "glm4_moe": Recipe(
        "glm4_moe",
        decoder(
            tie_word_embeddings=False,
            attention_bias=True,
            use_qk_norm=True,
            n_routed_experts=8,
            num_experts_per_tok=3,
            moe_intermediate_size=32,
            n_shared_experts=2,
            n_group=4,
            topk_group=2,
            routed_scaling_factor=2.5,
            rope_parameters=rope(1e4),
        ),
        published={"partial_rotary_factor": 0.5},
    ),
    "gpt_oss": Recipe(
        "gpt_oss",
        decoder(
            tie_word_embeddings=False,
            intermediate_size=32,
            sliding_window=40,
            num_local_experts=4,
            num_experts_per_tok=2,
            rope_parameters=rope(
                5000.0, "yarn", factor=4.0, original_max_position_embeddings=512, truncate=False
            ),
        ),
    ),
    "lfm2": Recipe(
        "lfm2",
        decoder(
            num_hidden_layers=3,
            layer_types=["conv", FULL, "conv"],
            head_dim=None,
            rms_norm_eps=None,
            norm_eps=1e-3,
            conv_bias=True,
            intermediate_size=160,
            block_multiple_of=64,
            rope_parameters=rope(1e4),
        ),
        published={
            "block_dim": 64,
            "block_ff_dim": 160,
            "intermediate_size": None,
            "layer_types": None,
            "full_attn_idxs": [1],
        },
    ),
    "apertus": Recipe(
        "apertus",
        decoder(head_dim=None, tie_word_embeddings=False, rope_parameters=LLAMA3_ROPE),
        published={"mlp_bias": False, "post_norm": False, "qk_norm": True},
    ),
    "smollm3": Recipe("smollm3", decoder(head_dim=None, no_rope_layers=[0, 1], pad_token_id=0)),
    "afmoe": Recipe(
        "afmoe",
        decoder(
            tie_word_embeddings=False,
            intermediate_size=64,
            layer_types=[SLIDING, FULL],
            sliding_window=40,
            mup_enabled=True,
            num_experts=8,
            num_experts_per_tok=2,
            num_shared_experts=2,
            moe_intermediate_size=32,
            route_scale=2.5,
            rope_parameters=rope(1e4),
        ),
    ),
    "ministral3": Recipe(
        "ministral3",
        decoder(
            rope_parameters=rope(
                5000.0,
                "yarn",
                factor=64.0,
                original_max_position_embeddings=32,
                mscale=1.0,
                mscale_all_dim=1.0,
                llama_4_scaling_beta=0.5,
            ),
        ),
        old_spelling=False,
        wrapper={"model_type": "mistral3", "vision_config": TOWER | {"model_type": "pixtral", "head_dim": 8}},
    ),
    "phi3": Recipe(
        "phi3",
        decoder(
            head_dim=None,
            num_attention_heads=2,
            num_key_value_heads=1,
            original_max_position_embeddings=64,
            pad_token_id=0,
            partial_rotary_factor=0.75,
            rope_parameters=long_rope(12),
        ),
    ),
    "bailing_moe_linear": Recipe(
        "bailing_moe_linear",
        decoder(
            num_hidden_layers=4,
            layer_group_size=4,
            intermediate_size=32,
            head_dim=16,
            group_norm_size=2,
            use_qk_norm=True,
            rope_theta=1e4,
            partial_rotary_factor=0.5,
            first_k_dense_replace=3,
            num_experts=8,
            num_experts_per_tok=3,
            num_shared_experts=1,
            moe_intermediate_size=32,
            score_function="sigmoid",
            moe_router_enable_expert_bias=True,
            n_group=4,
            topk_group=2,
            norm_topk_prob=True,
            routed_scaling_factor=2.5,
        ),
        author="mlx-lm",
    ),
}

FULL_SIZE_RECIPES = {
    "qwen3": Recipe(
        "qwen3",
        decoder(
            vocab_size=151936,
            hidden_size=1024,
            intermediate_size=3072,
            num_hidden_layers=28,
            num_attention_heads=16,
            num_key_value_heads=8,
            head_dim=128,
            max_position_embeddings=40960,
            rms_norm_eps=1e-6,
            rope_parameters=rope(1e6),
        ),
        outliers=True,
    ),
}
