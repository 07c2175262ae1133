"""Turns a scripted model into a masked diffusion model that says the same."""

import numpy as np

from model_files import edit_json, floats, read_tensors
from scripted import WIDTH, write_tensors

MASK = 1  # the zero byte
ROPE_THETA = 100
# With these settings a block is edited for minutes.
ENDLESS = {
    "editing_threshold": 0.5,
    "max_denoising_steps": 100_000,
    "max_post_steps": 100_000,
    "stability_steps": 100_000,
}


def make_masked(folder):
    """Its one head copies the place of the token before, so a mask is sure once that token is known.

    Half of the residual stream holds a token's own place and a constant, and the other half the copy.
    """
    old = {name: floats(tensor) for name, tensor in read_tensors(folder / "model.safetensors").items()}
    width, constant = 2 * WIDTH, WIDTH - 1
    embedding = np.pad(old["model.embed_tokens.weight"], ((0, 0), (0, WIDTH)))
    embedding[MASK] = np.eye(width)[constant - 1]  # a place that leads nowhere
    embedding[:, constant] = 1
    # A query is a key that RoPE has turned back by one position.
    angles = ROPE_THETA ** -(np.arange(WIDTH) / WIDTH)
    query, key, value = np.zeros((3, width, width))
    query[:, constant] = np.concatenate([np.cos(angles), -np.sin(angles)])
    key[:WIDTH, constant] = 1
    value[WIDTH:-1, :constant] = np.eye(constant)

    layer = "model.layers.0"
    tensors = {
        "model.word_embeddings.weight": embedding,
        "lm_head.weight": np.pad(old["lm_head.weight"], ((0, 0), (WIDTH, 0))),
        f"{layer}.attention.query_key_value.weight": np.concatenate([query, key, value]),
        f"{layer}.attention.dense.weight": np.eye(width),
    }
    tensors |= {
        f"{layer}.mlp.{name}_proj.weight": np.zeros((width, width)) for name in ("gate", "up", "down")
    }
    norms = [f"{layer}.input_layernorm", f"{layer}.post_attention_layernorm", "model.norm"]
    tensors |= {f"{name}.weight": np.ones(width) for name in norms}
    write_tensors(folder / "model.safetensors", tensors)
    edit_json(
        folder / "config.json",
        model_type="llada2_moe",
        hidden_size=width,
        intermediate_size=width,
        num_attention_heads=1,
        num_key_value_heads=1,
        use_qk_norm=False,
        partial_rotary_factor=1,
        rope_theta=ROPE_THETA,
        mask_token_id=MASK,
    )
    return folder
