"""What mlx-audio makes of a speech model: a prompt's rows, and every head's logits for given frames."""

import contextlib
import io
import json
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import mlx.core as mx
import numpy as np
from mlx_audio.tts.models.fish_drama3 import Model, ModelConfig, convert
from numpy.typing import NDArray
from safetensors.numpy import save_file
from tokenizers import Tokenizer

from .speech_recipes import CODES

Numbers = NDArray[np.int32]
Turns = Sequence[tuple[str, Numbers]]

TEXT = "The weaver presses the treadle."
TRANSCRIPT = " <|speaker:0|>Hello, what is the weather?"
REFERENCE_FRAMES = 17
# With the prompt they cross the edge of a page.
FRAMES = 24


class SpeechOracle:
    """Computes in float32. Codes are [frame][code]."""

    def __init__(self, folder: Path) -> None:
        config = json.loads((folder / "config.json").read_text())
        with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(io.StringIO()):
            with mock.patch.object(convert, "FP8_BLOCK", config["text_config"]["hidden_size"]):
                convert.convert(folder, Path(scratch), codec=False)
            stored: Any = mx.load(f"{scratch}/model-00001.safetensors")
            self.model = Model(ModelConfig.from_dict(config))
            self.model.load_weights([(name, tensor.astype(mx.float32)) for name, tensor in stored.items()])
            mx.eval(self.model.parameters())
        self.model.eval()
        self.model.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))

    def prompt(self, text: str, references: Turns = (), history: Turns = ()) -> Numbers:
        given, earlier = (
            [(said, mx.array(codes.T)) for said, codes in turns] for turns in (references, history)
        )
        return np.array(self.model.build_frames(given, earlier, text)[0])

    def logits(self, prompt: Numbers, codes: Numbers) -> NDArray[np.float32]:
        """For each frame: the end's logit, and then each code's."""
        model = self.model
        backbone_cache, tower_cache = caches = model.backbone.make_cache(), model.tower.make_cache()
        hidden = model._prefill(mx.array(prompt), caches, 0, len(prompt))
        row = mx.array(prompt[None, -1:])
        result = []
        for frame in codes.tolist():
            heads = [np.roll(np.array(model.semantic_head(hidden)[0, 0]), 1)]

            def force(logits: mx.array, frame: list[int] = frame, heads: list[Any] = heads) -> mx.array:
                heads.append(np.array(logits[0, 0]))
                return mx.array([[frame[len(heads) - 1]]])

            model.tower.residual_codes(
                hidden, mx.array([frame[:1]]), mx.array([[True]]), row, tower_cache, force
            )
            result.append(np.concatenate(heads))
            row = mx.array([[[model.semantic_begin + frame[0], *frame]]])
            hidden = model.backbone.model(None, cache=backbone_cache, input_embeddings=model._embed(row))
        return np.stack(result)


def write_speech_golden(folder: Path, seed: int) -> None:
    oracle = SpeechOracle(folder)
    codes = np.random.default_rng(seed).integers(
        oracle.model.tower.vocab_size, size=(REFERENCE_FRAMES + FRAMES, CODES), dtype=np.int32
    )
    reference, frames = codes[:REFERENCE_FRAMES], codes[REFERENCE_FRAMES:]
    prompt = oracle.prompt(TEXT, [(TRANSCRIPT, reference)])
    tensors: dict[str, NDArray[Any]] = {
        "text": np.frombuffer(TEXT.encode(), np.uint8),
        "transcript": np.frombuffer(TRANSCRIPT.encode(), np.uint8),
        "reference": reference,
        "prompt": prompt,
        "frames": frames,
        "logits": oracle.logits(prompt, frames),
    }
    save_file(tensors, folder / "golden.safetensors")
