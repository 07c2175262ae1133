"""Clips for tests of speech, and the tiny model that speaks."""

import io
import wave
from pathlib import Path

import numpy as np

SPEECH_MODEL = Path(__file__).resolve().parent.parent / "models" / "speech" / "fish_omni_small"
FRAME_SAMPLES = 2048
RATE = 44100


def tone(seconds=0.5, pitch=0.1):
    """A WAV file's contents."""
    data = io.BytesIO()
    with wave.open(data, "wb") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        file.writeframes((9000 * np.sin(pitch * np.arange(int(seconds * 16000)))).astype("<i2").tobytes())
    return data.getvalue()


def wav_samples(data):
    with wave.open(io.BytesIO(data)) as file:
        assert file.getparams()[:3] == (1, 2, RATE)
        return file.readframes(file.getnframes())


def write_voices(folder, **pitches):
    for name, pitch in pitches.items():
        (folder / f"{name}.wav").write_bytes(tone(pitch=pitch))
        (folder / f"{name}.txt").write_text(f"I am {name}.\n")
    return folder
