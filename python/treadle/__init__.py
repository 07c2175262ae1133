"""Runs open models on CPUs and NVIDIA GPUs, with the functions of mlx-lm."""

from . import _native
from .convert import convert
from .errors import ContextOverflowError, Error, InvalidInputError, OutOfMemoryError, UnavailableError
from .generate import BatchResponse, GenerationResponse, batch_generate, generate, stream_generate
from .model import Model, device_info
from .sample_utils import make_logits_processors, make_sampler
from .speech import Speech, Voice, speak, stream_speak
from .tokenizer_utils import TokenizerWrapper
from .utils import load

__version__ = _native.version()

__all__ = [
    "BatchResponse",
    "ContextOverflowError",
    "Error",
    "GenerationResponse",
    "InvalidInputError",
    "Model",
    "OutOfMemoryError",
    "Speech",
    "TokenizerWrapper",
    "UnavailableError",
    "Voice",
    "__version__",
    "batch_generate",
    "convert",
    "device_info",
    "generate",
    "load",
    "make_logits_processors",
    "make_sampler",
    "speak",
    "stream_generate",
    "stream_speak",
]
