"""The shapes of tiny speech models."""

from dataclasses import dataclass
from typing import Any

TEXT_TOKENS = 320
SPEECH_TOKENS = ("<|voice|>", *(f"<|speaker:{number}|>" for number in range(16)))
FIRST_FRAME_TOKEN = TEXT_TOKENS + len(SPEECH_TOKENS)
END_TOKEN = 2
CODES = 10


@dataclass(frozen=True)
class SpeechRecipe:
    width: int  # also of the experts, and of the blocks that share an FP8 scale
    head_dim: int
    shared_layers: int
    code_values: int
    residual_codebook_size: int

    @property
    def codebook_sizes(self) -> tuple[int, ...]:
        return (self.code_values,) + (CODES - 1) * (self.residual_codebook_size,)

    @property
    def text_config(self) -> dict[str, Any]:
        return {
            "model_type": "fish_omni_text",
            "vocab_size": FIRST_FRAME_TOKEN + self.code_values + 7,
            "hidden_size": self.width,
            "num_hidden_layers": 4,
            "layer_types": 3 * ["linear_attention"] + ["full_attention"],
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
            "head_dim": self.head_dim,
            "rope_parameters": {"rope_theta": 500.0, "partial_rotary_factor": 0.5, "rope_type": "default"},
            "rms_norm_eps": 1e-3,
            "linear_num_key_heads": 2,
            "linear_num_value_heads": 4,
            "linear_key_head_dim": self.head_dim,
            "linear_value_head_dim": self.head_dim,
            "linear_conv_kernel_dim": 4,
            "num_experts": 4,
            "num_experts_per_tok": 2,
            "moe_intermediate_size": self.width,
            "shared_expert_intermediate_size": self.width,
            "intermediate_size": self.width,
            "max_position_embeddings": 262144,
            "hidden_act": "silu",
            "attn_output_gate": True,
            "use_qk_norm": True,
            "layernorm_zero_centered_gamma": True,
            "shared_expert_gate": True,
            "rotary_interleaved": False,
            "tie_word_embeddings": False,
        }

    @property
    def tower_config(self) -> dict[str, Any]:
        return {
            "model_type": "fish_qwen3_audio_decoder",
            "decoder_type": "codebook_mtp_shared",
            "dim": self.width,
            "n_head": 4,
            "n_local_heads": 2,
            "head_dim": self.head_dim,
            "intermediate_size": self.width,
            "norm_eps": 2e-3,
            "rope_base": 200.0,
            "rotary_percent": 0.25,
            "rotary_interleaved": True,
            "vocab_size": self.code_values,
            "num_codebooks": CODES,
            "shared_enrichment_layers": self.shared_layers,
            "n_layer": self.shared_layers,
            "vq_backbone_codebooks": 1,
            "vq_feature_placement": "backbone_partial",
            # These three mislead, as they do in the published config.
            "attention_qk_norm": False,
            "max_seq_len": CODES + 1,
            "tie_word_embeddings": True,
        }

    @property
    def config(self) -> dict[str, Any]:
        return {
            "architectures": ["FishOmniModel"],
            "model_type": "fish_omni",
            "dtype": "bfloat16",
            "eos_token_id": END_TOKEN,
            "semantic_start_token_id": FIRST_FRAME_TOKEN,
            "semantic_end_token_id": FIRST_FRAME_TOKEN + self.code_values - 1,
            "speech_template_version": "reference-bracket-v1",
            "quantization_config": {
                "quant_method": "bsgemm-moe",
                "weight_block_size": [self.width, self.width],
                "activation_scheme": "dynamic",
            },
            "text_config": self.text_config,
            "audio_decoder_config": self.tower_config,
        }


SPEECH_RECIPES = {
    "fish_omni": SpeechRecipe(
        128, head_dim=32, shared_layers=4, code_values=4096, residual_codebook_size=1024
    ),
    "fish_omni_small": SpeechRecipe(
        32, head_dim=16, shared_layers=2, code_values=96, residual_codebook_size=32
    ),
}
