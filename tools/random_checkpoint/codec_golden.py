"""Writes the tiny codec in both layouts, and what mlx-audio makes of it."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import mlx.core as mx
import torch
from mlx_audio.codec.models.fish_s1_dac import fish_s1_dac as oracle
from safetensors.torch import save_file

from . import codec
from .codec_drama import write_drama_codec

CODEBOOK_SIZES = (96,) + 9 * (32,)
# Longer than both windows: 128 frames, and 512 rows at four to a frame.
FRAMES = 150
KEPT_FRAMES = (0, 1, 2, 16, 127, 128, 129, 149)
# The clip repeats a short pattern, whose prime length makes every frame different, and ends within a frame.
PATTERN_SAMPLES = 3001
CLIP_SAMPLES = FRAMES * codec.FRAME_SAMPLES - 700


def transformer_settings(dim: int, n_layer: int = codec.LAYERS, **_: int) -> oracle.ModelArgs:
    return oracle.ModelArgs(
        block_size=codec.POSITIONS,
        n_layer=n_layer,
        dim=dim,
        n_head=dim // codec.HEAD_DIM,
        head_dim=codec.HEAD_DIM,
        intermediate_size=codec.MLP_WIDTH,
    )


def load_oracle(tensors: codec.Tensors, codebook_sizes: Sequence[int]) -> oracle.DAC:
    def transformer() -> oracle.WindowLimitedTransformer:
        width = codec.LATENT_WIDTH
        return oracle.WindowLimitedTransformer(transformer_settings(width), width, window_size=128)

    model = oracle.DAC(
        encoder_dim=codec.ENCODER_WIDTH,
        encoder_rates=list(codec.ENCODER_RATES),
        latent_dim=codec.LATENT_WIDTH,
        decoder_dim=codec.DECODER_WIDTH,
        decoder_rates=list(codec.DECODER_RATES),
        encoder_transformer_layers=[0, 0, 0, codec.LAYERS],
        transformer_general_config=transformer_settings,
        quantizer=oracle.DownsampleResidualVectorQuantize(
            input_dim=codec.LATENT_WIDTH,
            n_codebooks=len(codebook_sizes) - 1,
            codebook_dim=codec.CODE_DIM,
            semantic_codebook_size=codebook_sizes[0],
            codebook_size=codebook_sizes[1],
            downsample_factor=codec.LATENT_RATES,
            pre_module=transformer(),
            post_module=transformer(),
        ),
    )
    weights = model.sanitize({name: mx.array(tensor.float().numpy()) for name, tensor in tensors.items()})
    # Its modules also hold copies of their weights, which no checkpoint has.
    model.load_weights(list(weights.items()), strict=False)
    return model


def codec_golden(tensors: codec.Tensors, codebook_sizes: Sequence[int], seed: int = 0) -> codec.Tensors:
    model = load_oracle(tensors, codebook_sizes)
    generator = torch.Generator().manual_seed(seed)
    codes = torch.stack(
        [torch.randint(size * 5 // 4, (FRAMES,), generator=generator) for size in codebook_sizes]
    ).int()
    samples, _ = model.decode(mx.array(codes.numpy()), mx.array([FRAMES]))
    pattern = torch.randn(PATTERN_SAMPLES, generator=generator) / 2
    clip = pattern[torch.arange(CLIP_SAMPLES) % PATTERN_SAMPLES]
    encoded, _ = model.encode(mx.array(clip.numpy())[None])
    return {
        "codes": codes.T.contiguous(),
        "kept_frames": torch.tensor(KEPT_FRAMES).int(),
        "samples": torch.tensor(samples.reshape(FRAMES, -1)[mx.array(KEPT_FRAMES)].tolist()),
        "pattern": pattern,
        "clip_samples": torch.tensor([CLIP_SAMPLES]).int(),
        "clip_codes": torch.tensor(encoded[0].T.tolist()).int(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="DIR")
    folder: Path = parser.parse_args().folder
    for layout in ("official", "drama"):
        (folder / layout).mkdir(parents=True, exist_ok=True)
    tensors = codec.write_codec(folder / "official", CODEBOOK_SIZES)
    write_drama_codec(folder / "drama", tensors)
    save_file(codec_golden(tensors, CODEBOOK_SIZES), folder / "golden.safetensors")


if __name__ == "__main__":
    main()
