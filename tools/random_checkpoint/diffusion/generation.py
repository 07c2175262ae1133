"""A request to an oracle's own loop, and what came of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ..golden import Logits


@dataclass
class Generation:
    prompt: list[int]
    max_tokens: int
    settings: Mapping[str, Any]
    end_token: int = -1
    # What transformers' processor made of the prompt's images.
    images: Mapping[str, Any] = field(default_factory=dict)
    # The logits of each pass, for the rows of which Treadle computes them.
    passes: list[Logits] = field(default_factory=list)
    tokens: list[int] = field(default_factory=list)

    def arguments(self, **names: str) -> dict[str, Any]:
        """The settings, with those in `names` renamed."""
        return {names.get(key, key): value for key, value in self.settings.items()}

    def finish(self, tokens: list[int]) -> None:
        """The oracles return whole blocks."""
        kept = tokens[: self.max_tokens]
        self.tokens = kept[: kept.index(self.end_token) + 1] if self.end_token in kept else kept


@dataclass
class Place:
    """Where a loop is: the first position of its block, and the passes over that block so far."""

    start: int = -1
    passes: int = 0

    def enter(self, start: int) -> None:
        if start != self.start:
            self.start, self.passes = start, 0

    def positions(self, length: int) -> range:
        return range(self.start, self.start + length)
