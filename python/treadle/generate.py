"""Generating text, as mlx-lm's functions of the same names do."""

import time
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Unpack

from ._calls import Callbacks
from ._chat import asks_for_answer
from ._request import FORMATS, Options, Prompt, make_request, take_model
from .errors import InvalidInputError
from .model import Floats, Model, Usage
from .models.cache import PromptCache, trim_prompt_cache
from .sample_utils import LogitsProcessor, log_softmax
from .tokenizer_utils import TokenizerWrapper

_RULE = "=" * 10


class StreamOptions(Options, total=False):
    logits_processors: Sequence[LogitsProcessor] | None
    prompt_cache: PromptCache | None
    prompt_progress_callback: Callable[[int, int], object] | None


@dataclass
class ToolCall:
    id: str
    name: str
    arguments: str
    """JSON."""


@dataclass
class GenerationResponse:
    """One token, and the figures so far. `finish_reason` is "stop", "length" or "tool_calls" in the last."""

    text: str
    token: int
    from_draft: bool
    prompt_tokens: int
    prompt_tps: float
    generation_tokens: int
    generation_tps: float
    peak_memory: float
    """In GB."""
    usage: Usage
    logprob: float
    """NaN unless `top_logprobs` is given."""
    top_logprobs: dict[int, float]
    reasoning: str
    """Apart from `text` when the prompt is messages."""
    _logits: Callable[[], Floats] = field(repr=False, compare=False)
    tool_calls: list[ToolCall] = field(default_factory=list)
    """All of them, in the last response."""
    finish_reason: str | None = None

    @cached_property
    def logprobs(self) -> Floats:
        """The model's whole distribution. It is computed when first read, at the cost of about one token."""
        return log_softmax(self._logits())


@dataclass
class BatchStats:
    prompt_tokens: int
    prompt_time: float
    """Until every prompt had its first token."""
    prompt_tps: float
    generation_tokens: int
    generation_time: float
    """From the first token to the last."""
    generation_tps: float
    wall_time: float
    peak_memory: float


@dataclass
class BatchResponse:
    texts: list[str]
    stats: BatchStats
    caches: list[PromptCache] | None
    token_ids: list[list[int]] | None
    logprobs: list[list[float]] | None
    finish_reasons: list[str]
    tool_calls: list[list[ToolCall]]


class _Reply:
    """What one request's events come to."""

    def __init__(
        self, model: Model, prompt: Prompt, request: dict[str, Any], cache: PromptCache | None
    ) -> None:
        if cache is not None:
            cache._prepend(model, request)
        self.model = model
        self.request = request
        self.opens_text = "prompt" in request and asks_for_answer(prompt)
        self.text = ""
        self.finish = ""
        self.tokens: list[int] = []
        self.logprobs: list[float] = []
        self.tool_calls: list[ToolCall] = []

    def add(self, event: dict[str, Any]) -> None:
        if self.opens_text and event["kind"] == "token" and not self.tokens:
            # SentencePiece puts a space before an answer, which decoding it alone drops.
            is_real = self.model._native.detokenize([event["token"]], False).startswith(" ")
            event["text"] = event["text"] if is_real else event["text"].removeprefix(" ")
        self.text += event["text"]
        self.usage = Usage(**event["usage"])
        for place, call_id, name, arguments in event["tool_calls"]:
            if place == len(self.tool_calls):
                self.tool_calls.append(ToolCall(call_id, name, ""))
            self.tool_calls[place].arguments += arguments
        if event["kind"] == "token":
            self.tokens.append(event["token"])
            self.logprobs.append(event["logprob"])
        elif event["kind"] == "end":
            self.finish = event["finish"]

    def ends_in_end_token(self) -> bool:
        return bool(self.tokens) and self.tokens[-1] in self.request["extra_end_tokens"]

    def may_be_over(self, longest_sequence: int) -> bool:
        return (
            any(self.request.get(name) for name in ("stop", *FORMATS))
            or bool(self.request.get("chat", {}).get("tools"))
            or self.ends_in_end_token()
            or len(self.tokens)
            in (self.request.get("max_tokens"), longest_sequence - self.usage.prompt_tokens)
        )

    def logits_after(self, count: int) -> Floats:
        chat = self.request.get("chat")
        if chat and chat["media"]:
            raise InvalidInputError("logprobs is not available after images or audio; use top_logprobs")
        prompt = self.model._native.tokenize_chat(chat) if chat else self.request["prompt"]
        settings = {
            name: self.request.get(name) for name in ("adapter", "tenant", "generation_mode", "use_cache")
        }
        row: Floats = self.model._next_logits([prompt + self.tokens[:count]], settings)[0]
        return row

    def response(self, event: dict[str, Any], peak_bytes: int) -> GenerationResponse:
        return GenerationResponse(
            text=event["text"],
            token=event["token"],
            from_draft=event["from_draft"],
            prompt_tokens=self.usage.prompt_tokens,
            prompt_tps=self.usage.prompt_rate,
            generation_tokens=self.usage.generated_tokens,
            generation_tps=self.usage.generation_rate,
            peak_memory=peak_bytes / 1e9,
            usage=self.usage,
            logprob=event["logprob"],
            top_logprobs=event["alternatives"],
            reasoning=event["reasoning"],
            _logits=partial(self.logits_after, len(self.tokens) - 1),
        )


def _responses(
    reply: _Reply,
    events: Generator[dict[str, Any], None, None],
    on_progress: Callable[[int, int], object] | None,
) -> Generator[GenerationResponse, None, None]:
    """The last token's response carries the end, so one that may be the last waits for the next event."""
    held = None
    for event in events:
        if held and event["kind"] == "token":
            yield held
        reply.add(event)
        if event["kind"] == "progress" and on_progress:
            on_progress(reply.usage.read_tokens, reply.usage.prompt_tokens)
        elif event["kind"] == "token":
            stats = reply.model.stats()
            held = last = reply.response(event, stats.peak_bytes)
            if not reply.may_be_over(stats.longest_sequence):
                held = None
                yield last
        elif event["kind"] == "end" and reply.tokens:
            yield replace(
                last,
                text=(held.text if held else "") + event["text"],
                reasoning=(held.reasoning if held else "") + event["reasoning"],
                usage=reply.usage,
                tool_calls=reply.tool_calls,
                finish_reason=reply.finish,
            )


def stream_generate(
    model: Model,
    tokenizer: TokenizerWrapper,
    prompt: Prompt,
    max_tokens: int = 256,
    draft_model: Model | str | None = None,
    **kwargs: Unpack[StreamOptions],
) -> Generator[GenerationResponse, None, None]:
    """Yields a response for each token. Closing or dropping the generator cancels the request.

    The prompt is text that is continued, token ids, or messages. With `image`, `audio` or `tools`, a text is
    the user's message. `max_tokens=-1` is no limit. `StreamOptions` lists the keyword arguments.
    """
    options: dict[str, Any] = {**kwargs, "max_tokens": max_tokens, "draft_model": draft_model}
    cache, on_progress = options.pop("prompt_cache", None), options.pop("prompt_progress_callback", None)
    if cache is not None and cache._max_kv_size:
        options["max_kv_size"] = cache._max_kv_size
    model = take_model(model, options)
    callbacks = Callbacks()
    reply = _Reply(model, prompt, make_request(model, tokenizer, prompt, options, callbacks), cache)
    with closing(callbacks.read(model._native.stream([reply.request]))) as events:
        try:
            yield from _responses(reply, events, on_progress)
        finally:
            if cache is not None and reply.tokens:
                cache._remember(model, reply.request, reply.tokens)


def generate_step(
    prompt: Iterable[int], model: Model, *, max_tokens: int = 256, **kwargs: Unpack[StreamOptions]
) -> Generator[tuple[int, Floats], None, None]:
    """Yields each token with its `logprobs`, and goes on past end tokens. With 0 it only fills the cache."""
    kwargs.setdefault("ignore_eos", True)
    responses = stream_generate(model, TokenizerWrapper(model), prompt, max_tokens or 1, **kwargs)
    with closing(responses):
        for response in responses:
            if max_tokens != 0:
                yield response.token, response.logprobs
    if max_tokens == 0 and (cache := kwargs.get("prompt_cache")):
        trim_prompt_cache(cache, 1)


def _print_figures(figures: GenerationResponse | BatchStats, prefix: str = "") -> None:
    print(f"{prefix}Prompt: {figures.prompt_tokens} tokens, {figures.prompt_tps:.3f} tokens-per-sec")
    print(
        f"{prefix}Generation: {figures.generation_tokens} tokens, {figures.generation_tps:.3f} tokens-per-sec"
    )
    print(f"{prefix}Peak memory: {figures.peak_memory:.3f} GB")


def generate(
    model: Model,
    tokenizer: TokenizerWrapper,
    prompt: Prompt,
    verbose: bool = False,
    *,
    max_tokens: int = 256,
    draft_model: Model | str | None = None,
    **kwargs: Unpack[StreamOptions],
) -> str:
    """Returns the whole text of `stream_generate`. `verbose` prints it as it comes, and then the figures."""
    if verbose:
        print(_RULE)
    text = ""
    with closing(stream_generate(model, tokenizer, prompt, max_tokens, draft_model, **kwargs)) as responses:
        for response in responses:
            text += response.text
            if verbose:
                print(response.reasoning + response.text, end="", flush=True)
            if verbose and response.finish_reason:
                print(f"\n{_RULE}")
                _print_figures(response)
    return text


def _for_each(value: Any, count: int, name: str, is_shared: bool) -> list[Any]:
    values = [value] * count if is_shared else list(value)
    if len(values) != count:
        raise InvalidInputError(f"{name} has {len(values)} entries, but there are {count} prompts")
    return values


def _batch_stats(model: Model, replies: Sequence[_Reply], wall_time: float) -> BatchStats:
    usages = [reply.usage for reply in replies]
    computed = sum(usage.prompt_tokens - usage.cached_tokens for usage in usages)
    generated = sum(usage.generated_tokens for usage in usages)
    prompt_time = max((usage.prompt_seconds for usage in usages), default=0)
    generation_time = wall_time - min((usage.prompt_seconds for usage in usages), default=0)
    return BatchStats(
        prompt_tokens=sum(usage.prompt_tokens for usage in usages),
        prompt_time=prompt_time,
        prompt_tps=computed / prompt_time if prompt_time else 0,
        generation_tokens=generated,
        generation_time=generation_time,
        generation_tps=(generated - len(usages)) / generation_time,
        wall_time=wall_time,
        peak_memory=model.stats().peak_bytes / 1e9,
    )


def batch_generate(
    model: Model,
    tokenizer: TokenizerWrapper,
    prompts: Sequence[Prompt],
    prompt_caches: Sequence[PromptCache | None] | None = None,
    max_tokens: int | Sequence[int] = 128,
    verbose: bool = False,
    return_prompt_caches: bool = False,
    return_token_ids: bool = False,
    return_logprobs: bool = False,
    *,
    logits_processors: Sequence[LogitsProcessor] | Sequence[Sequence[LogitsProcessor] | None] | None = None,
    **kwargs: Unpack[Options],
) -> BatchResponse:
    """Answers all of the prompts together, each as it would be answered alone.

    `max_tokens` and `logits_processors` may have an entry for each prompt. Token ids and their
    log-probabilities leave out an end token.
    """
    if isinstance(prompts, str):
        raise TypeError("prompts must be a list of prompts")
    options: dict[str, Any] = {"top_logprobs": 0 if return_logprobs else None, **kwargs}
    model = take_model(model, options)
    callbacks = Callbacks()
    count = len(prompts)
    replies = []
    for prompt, cache, limit, processors in zip(
        prompts,
        _for_each(prompt_caches, count, "prompt_caches", prompt_caches is None),
        _for_each(max_tokens, count, "max_tokens", not isinstance(max_tokens, Sequence)),
        _for_each(logits_processors, count, "logits_processors", all(map(callable, logits_processors or []))),
        strict=True,
    ):
        own = {**options, "max_tokens": limit, "logits_processors": processors}
        replies.append(_Reply(model, prompt, make_request(model, tokenizer, prompt, own, callbacks), cache))

    start = time.perf_counter()
    finished = 0
    with closing(callbacks.read(model._native.stream([reply.request for reply in replies]))) as events:
        for event in events:
            replies[event["index"]].add(event)
            if verbose and event["kind"] == "end":
                finished += 1
                end = "\n" if finished == count else "\r"
                print(f"[batch_generate] Finished processing {finished}/{count}", end=end, flush=True)
    stats = _batch_stats(model, replies, time.perf_counter() - start)
    if verbose:
        _print_figures(stats, "[batch_generate] ")

    def without_end(values: list[Any], reply: _Reply) -> list[Any]:
        return values[:-1] if reply.ends_in_end_token() else values

    return BatchResponse(
        texts=[reply.text for reply in replies],
        stats=stats,
        caches=[PromptCache()._remember(model, it.request, it.tokens) for it in replies]
        if return_prompt_caches
        else None,
        token_ids=[without_end(it.tokens, it) for it in replies] if return_token_ids else None,
        logprobs=[without_end(it.logprobs, it) for it in replies] if return_logprobs else None,
        finish_reasons=[reply.finish for reply in replies],
        tool_calls=[reply.tool_calls for reply in replies],
    )
