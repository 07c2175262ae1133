"""Text to speech."""

import os
import wave
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._calls import Callbacks
from ._chat import Medium, read_medium
from .model import Floats, Model, Usage
from .sample_utils import fresh_seed


@dataclass(frozen=True)
class Voice:
    """A recording whose voice is to be copied, and what is said in it."""

    audio: Medium
    transcript: str


class SpeechOptions(TypedDict, total=False):
    voices: Iterable[Voice]
    temperature: float
    top_k: int
    top_p: float
    seed: int
    max_frames: int
    min_frames: int
    adapter: str
    tenant: str
    use_cache: bool
    forced_codes: ArrayLike
    on_logits: Callable[[int, Floats], object]


@dataclass(frozen=True)
class Speech:
    samples: Floats
    """One channel, from -1 to 1."""
    sample_rate: int
    codes: NDArray[np.int32]
    """[frame, code]"""
    usage: Usage
    finish_reason: str | None
    """Of the whole or its last piece: "stop", "length", or "stalled" if some of the text may be unsaid."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a 16-bit WAV file."""
        with open(path, "wb") as file, wave.open(file, "wb") as writer:
            writer.setparams((1, 2, self.sample_rate, 0, "NONE", ""))
            writer.writeframes(np.rint(self.samples.clip(-1, 1) * 32767).astype(np.int16).tobytes())


def stream_speak(model: Model, text: str, **kwargs: Unpack[SpeechOptions]) -> Generator[Speech, None, None]:
    """Yields the sound in pieces. `on_logits(frame, logits)` sees each step, on the engine's thread."""
    callbacks = Callbacks()
    request: dict[str, Any] = {"adapter": model._adapter, **kwargs, "text": text}
    if request.get("seed") is None:
        request["seed"] = fresh_seed()
    request["voices"] = [(voice.transcript, read_medium(voice.audio)) for voice in kwargs.get("voices", ())]
    request["forced_codes"] = np.ravel(kwargs.get("forced_codes", [])).tolist()
    if on_logits := kwargs.get("on_logits"):
        request["on_logits"] = callbacks.guard(on_logits)
    with closing(callbacks.read(model._native.stream_speech(request))) as pieces:
        for piece in pieces:
            yield Speech(
                samples=np.frombuffer(piece["samples"], np.float32).copy(),
                sample_rate=model.info.speech_rate,
                codes=np.array(piece["codes"], np.int32).reshape(-1, model.info.frame_codes),
                usage=Usage(**piece["usage"]),
                finish_reason=piece["finish"] or None,
            )


def speak(model: Model, text: str, **kwargs: Unpack[SpeechOptions]) -> Speech:
    """Returns all of the sound of `stream_speak`."""
    pieces = list(stream_speak(model, text, **kwargs))
    return replace(
        pieces[-1],
        samples=np.concatenate([piece.samples for piece in pieces]),
        codes=np.concatenate([piece.codes for piece in pieces]),
    )
