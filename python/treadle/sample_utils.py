"""Samplers and logits processors.

Those made here are settings that the engine applies itself. They can be called on NumPy arrays too, so that
they mix with functions of your own.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .model import Floats

Ids = NDArray[np.integer[Any]]
Sampler = Callable[[Floats], ArrayLike]
"""From log-probabilities, [1, vocabulary], to the token."""
LogitsProcessor = Callable[[Ids, Floats], ArrayLike]
"""From the tokens so far, the prompt's included, and logits, [1, vocabulary], to new logits."""


def fresh_seed() -> int:
    """From NumPy's global generator, so that `np.random.seed` does what `mx.random.seed` does."""
    return int(np.random.randint(2**63))


def log_softmax(logits: Floats) -> Floats:
    shifted = logits - logits.max(axis=-1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True)))


@dataclass(frozen=True)
class StandardSampler:
    temperature: float
    top_k: int
    top_p: float
    min_p: float
    min_tokens_to_keep: int
    xtc_probability: float
    xtc_threshold: float
    xtc_special_tokens: tuple[int, ...]

    def __call__(self, logprobs: Floats) -> Ids:
        return np.apply_along_axis(self._draw, -1, logprobs)

    def _draw(self, logprobs: Floats) -> int:
        if self.temperature == 0:
            return int(logprobs.argmax())
        tokens = np.argsort(-logprobs, kind="stable")[: self.top_k or None]
        chances = np.exp(log_softmax(logprobs[tokens] / self.temperature), dtype=np.float64)
        kept = chances >= self.min_p * chances[0]
        kept[: self.min_tokens_to_keep] = True
        kept &= chances.cumsum() - chances < self.top_p
        tokens, chances = tokens[kept], chances[kept] / chances[kept].sum()
        if np.random.random() < self.xtc_probability:
            excluded = np.flatnonzero(chances > self.xtc_threshold)[:-1]
            chances[excluded[~np.isin(tokens[excluded], self.xtc_special_tokens)]] = 0
        return int(np.random.choice(tokens, p=chances / chances.sum()))


@dataclass(frozen=True)
class LogitBias:
    biases: Mapping[int, float]

    def settings(self) -> dict[str, Any]:
        return {"logit_bias": dict(self.biases)}

    def __call__(self, tokens: Ids, logits: Floats) -> Floats:
        logits[..., list(self.biases)] += np.array(list(self.biases.values()), np.float32)
        return logits


@dataclass(frozen=True)
class Penalty:
    kind: Literal["repetition", "presence", "frequency"]
    strength: float
    context_size: int

    def settings(self) -> dict[str, Any]:
        return {f"{self.kind}_penalty": self.strength, f"{self.kind}_context_size": self.context_size}

    def __call__(self, tokens: Ids, logits: Floats) -> Floats:
        seen, counts = np.unique(tokens[-self.context_size :], return_counts=True)
        own = logits[..., seen]
        if self.kind == "repetition":
            logits[..., seen] = np.where(own < 0, own * self.strength, own / self.strength)
        else:
            logits[..., seen] = own - self.strength * (counts if self.kind == "frequency" else 1)
        return logits


def make_sampler(
    temp: float = 0.0,
    top_p: float = 0.0,
    min_p: float = 0.0,
    min_tokens_to_keep: int = 1,
    top_k: int = 0,
    xtc_probability: float = 0.0,
    xtc_threshold: float = 0.1,
    xtc_special_tokens: Iterable[int] | None = None,
) -> StandardSampler:
    """Temperature, then top-k, top-p, min-p and XTC. Zero turns a filter off, and `temp=0` is greedy."""
    spared = tuple(xtc_special_tokens or ()) if xtc_probability else ()
    return StandardSampler(
        temp, max(top_k, 0), top_p or 1.0, min_p, min_tokens_to_keep, xtc_probability, xtc_threshold, spared
    )


def make_logits_processors(
    logit_bias: Mapping[int, float] | None = None,
    repetition_penalty: float | None = None,
    repetition_context_size: int | None = 20,
    presence_penalty: float | None = None,
    presence_context_size: int | None = 20,
    frequency_penalty: float | None = None,
    frequency_context_size: int | None = 20,
) -> list[LogitsProcessor]:
    """A penalty looks at so many latest tokens, the prompt's included; 0 or None means all."""
    penalties = [
        Penalty("repetition", repetition_penalty or 0, repetition_context_size or 0),
        Penalty("presence", presence_penalty or 0, presence_context_size or 0),
        Penalty("frequency", frequency_penalty or 0, frequency_context_size or 0),
    ]
    biases: list[LogitsProcessor] = [LogitBias(logit_bias)] if logit_bias else []
    return biases + [penalty for penalty in penalties if penalty.strength]
