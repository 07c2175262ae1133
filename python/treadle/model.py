"""A loaded model, its memory, and the devices."""

import threading
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from operator import index
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._calls import Callbacks, interruptibly
from .errors import InvalidInputError

Floats = NDArray[np.float32]


@dataclass(frozen=True)
class DeviceInfo:
    name: str
    obstacle: str
    """Why it cannot be used; empty if it can."""
    description: str
    kernel_sets: list[str]
    total_bytes: int
    free_bytes: int


@dataclass(frozen=True)
class ModelInfo:
    name: str
    folder: str
    family: str
    device: str
    adapters: list[str]
    layers: int
    width: int
    vocabulary: int
    context_size: int
    parameters: int
    weight_bytes: int
    end_tokens: list[int]
    bos_token: int
    eos_token: int
    pad_token: int
    has_chat_template: bool
    chat_template: str
    takes_images: bool
    takes_audio: bool
    speech_rate: int
    frame_codes: int
    generation_modes: list[str]
    draft_kind: str


@dataclass(frozen=True)
class ModelStats:
    """The state after the latest step, and totals since loading."""

    active_bytes: int
    peak_bytes: int
    cached_bytes: int
    locked_bytes: int
    memory_limit: int
    cache_limit: int
    longest_sequence: int
    running: int
    waiting: int
    prompt_tokens: int
    cached_tokens: int
    generated_tokens: int


@dataclass(frozen=True)
class Usage:
    """What one request has taken so far. Rates are in tokens a second."""

    prompt_tokens: int
    cached_tokens: int
    read_tokens: int
    generated_tokens: int
    reasoning_tokens: int
    drafted_tokens: int
    accepted_drafts: int
    prompt_seconds: float
    generation_seconds: float
    prompt_rate: float
    generation_rate: float


def device_info(name: str = "auto") -> DeviceInfo:
    """Describes "cpu", "cuda", or the device that `load` would choose."""
    return DeviceInfo(**_native.device_info(name))


def ids_of(tokens: Iterable[int]) -> list[int]:
    return [index(token) for token in tokens]


class Model:
    """Made by `load`. Threads may share one, and their requests then run as one batch."""

    def __init__(
        self,
        name: str,
        options: Mapping[str, Any],
        adapter: str | None,
        on_download: Callable[[str, int, int], object],
    ) -> None:
        callbacks = Callbacks()
        report = callbacks.guard(on_download)
        try:
            self._native = interruptibly(lambda: _native.Model(name, {**options, "on_download": report}))
        except BaseException as error:
            callbacks.failure = callbacks.failure or error  # This also stops a download after Ctrl-C.
            raise callbacks.failure from None
        self.info = ModelInfo(**self._native.info())
        self._adapter = adapter
        self._options = options
        self._on_download = on_download
        self._copy: Model | None = None
        self._copy_lock = threading.Lock()

    def __repr__(self) -> str:
        return f"<treadle.Model {self.info.name} on {self.info.device}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends the model's requests and frees its memory, without waiting for the garbage collector."""
        self._native.close()
        if self._copy:
            self._copy.close()

    def next_logits(self, prompts: Sequence[Iterable[int]], *, adapter: str | None = None) -> Floats:
        """Only reads the prompts, and gives a row for each: the raw logits for the token after it."""
        return self._next_logits(prompts, {"adapter": self._adapter if adapter is None else adapter})

    def stats(self) -> ModelStats:
        return ModelStats(**self._native.stats())

    def set_memory_limit(self, size: int) -> int:
        """Bytes for weights, scratch and cache together. Each setter returns the previous limit."""
        return self._native.set_memory_limit(size)

    def set_cache_limit(self, size: int) -> int:
        """Bytes of cache that are kept only for reuse."""
        return self._native.set_cache_limit(size)

    def set_locked_memory_limit(self, size: int) -> int:
        """Bytes that are kept out of swap, weights first."""
        return self._native.set_locked_memory_limit(size)

    def reset_peak_memory(self) -> None:
        self._native.reset_peak_memory()

    def clear_cache(self) -> None:
        self._native.clear_cache()

    def _next_logits(self, prompts: Sequence[Iterable[int]], settings: Mapping[str, Any]) -> Floats:
        if (settings.get("generation_mode") or self.info.generation_modes[0]) == "diffusion":
            raise InvalidInputError("diffusion gives no logits for a next token")
        rows = np.empty((len(prompts), self.info.vocabulary), np.float32)
        callbacks = Callbacks()

        def request(prompt: Iterable[int], row: Floats) -> dict[str, Any]:
            keep = callbacks.guard(lambda _, logits: np.copyto(row, logits))
            return {**settings, "prompt": ids_of(prompt), "max_tokens": 1, "on_logits": keep}

        for _ in callbacks.read(self._native.stream(list(map(request, prompts, rows)))):
            pass
        return rows

    def _with(self, changes: Mapping[str, Any]) -> "Model":
        """The model under settings that mlx-lm takes with each call, but that are fixed here by loading."""
        options = {**self._options, **changes}
        if options == self._options:
            return self
        with self._copy_lock:
            if self._copy is None or self._copy._options != options:
                self._native.stats()  # Raises if the model is closed.
                names = ", ".join(changes)
                warnings.warn(
                    f"a second copy of the model is loaded for {names}; load() takes that too", stacklevel=2
                )
                self._copy = None
                self._copy = Model(self.info.name, options, self._adapter, self._on_download)
            return self._copy
