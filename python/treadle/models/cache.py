"""mlx-lm's prompt caches.

A model keeps and finds the keys and values of earlier prompts by itself, so a prompt cache here is only the
tokens that come before the next prompt.
"""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Self, overload

from .. import _native
from .._calls import interruptibly
from ..errors import InvalidInputError
from ..model import Model


@dataclass
class PromptCache:
    tokens: list[int] = field(default_factory=list)
    _max_kv_size: int | None = None
    _file: str | None = None
    _model: Model | None = None
    _owner: dict[str, Any] = field(default_factory=dict)

    def __deepcopy__(self, memo: object) -> "PromptCache":
        return PromptCache(list(self.tokens), self._max_kv_size, self._file, self._model, self._owner)

    def _prepend(self, model: Model, request: dict[str, Any]) -> None:
        request["prompt"] = self.tokens + _tokens_of(request)
        if self._file is not None:
            file, self._file = self._file, None
            interruptibly(lambda: model._native.load_prompt_cache(file))

    def _remember(self, model: Model, request: dict[str, Any], reply: list[int]) -> Self:
        self.tokens = _tokens_of(request) + reply
        self._model = model
        self._owner = {name: request.get(name) for name in ("adapter", "tenant")}
        return self


def _tokens_of(request: dict[str, Any]) -> list[int]:
    if "prompt" not in request:
        raise InvalidInputError(
            "messages need no prompt cache: give all of them, and the model reuses its work"
        )
    return list(request["prompt"])


def make_prompt_cache(model: Model, max_kv_size: int | None = None) -> PromptCache:
    """Each call that is given it goes on from the prompts and replies of those before."""
    return PromptCache(_max_kv_size=max_kv_size, _model=model)


def can_trim_prompt_cache(cache: PromptCache) -> bool:
    return True


def trim_prompt_cache(cache: PromptCache, num_tokens: int) -> int:
    """Forgets the latest tokens, and returns how many."""
    count = max(0, min(num_tokens, len(cache.tokens)))
    del cache.tokens[len(cache.tokens) - count :]
    return count


def save_prompt_cache(
    file_name: str | os.PathLike[str], cache: PromptCache, metadata: Mapping[str, str] | None = None
) -> None:
    model = cache._model
    if model is None or not cache.tokens:
        raise InvalidInputError("the prompt cache has not been used yet, so there is nothing to save")
    note = json.dumps(
        {"tokens": cache.tokens, "max_kv_size": cache._max_kv_size, "metadata": dict(metadata or {})}
    )
    request = {**cache._owner, "prompt": cache.tokens}
    interruptibly(lambda: model._native.save_prompt_cache(os.fspath(file_name), request, note))


@overload
def load_prompt_cache(
    file_name: str | os.PathLike[str], return_metadata: Literal[False] = False
) -> PromptCache: ...
@overload
def load_prompt_cache(
    file_name: str | os.PathLike[str], return_metadata: Literal[True]
) -> tuple[PromptCache, dict[str, str]]: ...
def load_prompt_cache(
    file_name: str | os.PathLike[str], return_metadata: bool = False
) -> PromptCache | tuple[PromptCache, dict[str, str]]:
    """Reads a file of `save_prompt_cache`. Its keys and values go into the model that first uses it."""
    path = os.path.abspath(file_name)
    text = _native.prompt_cache_note(path)
    if not text.startswith('{"tokens":'):
        raise InvalidInputError(f"{path} was not written by save_prompt_cache")
    note = json.loads(text)
    cache = PromptCache(note["tokens"], note["max_kv_size"], path)
    return (cache, note["metadata"]) if return_metadata else cache
