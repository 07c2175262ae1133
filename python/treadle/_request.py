"""From a prompt and keyword arguments to the engine's request."""

import json
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any, TypedDict

import numpy as np

from ._calls import Callbacks
from ._chat import MEDIA_KINDS, Conversation, Medium, Message, TemplatedText, TemplatedTokens, Tool
from .errors import InvalidInputError
from .model import Floats, Model, ids_of
from .sample_utils import (
    Ids,
    LogitBias,
    LogitsProcessor,
    Penalty,
    Sampler,
    StandardSampler,
    fresh_seed,
    log_softmax,
)
from .tokenizer_utils import TokenizerWrapper

Prompt = str | Iterable[int] | Sequence[Message]

_LOAD_OPTIONS = ("draft_model", "kv_bits", "kv_quant_scheme", "max_kv_size")
_LOAD_DETAILS = {
    "num_draft_tokens": "draft_model",
    "kv_group_size": "kv_bits",
    "quantized_kv_start": "kv_bits",
}
_BATCH_SHAPES = ("prefill_step_size", "prefill_batch_size", "completion_batch_size")
_CHAT_SETTINGS = (
    "tool_choice",
    "parallel_tool_calls",
    "enable_thinking",
    "reasoning_effort",
    "thinking_budget",
)
FORMATS = ("json_schema", "regex", "choices")
# As in mlx-lm, the checkpoint's generation_config.json has no say.
_NEUTRAL = {"temperature": 0.0, "top_k": 0, "top_p": 1.0, "min_p": 0.0, "repetition_penalty": 1.0}
# The engine applies these to what Python has left of the logits.
_AFTER_PYTHON = (
    *_NEUTRAL,
    *FORMATS,
    "seed",
    "logit_bias",
    "presence_penalty",
    "frequency_penalty",
    "top_logprobs",
)


class Options(TypedDict, total=False):
    """The keyword arguments that all ways of generating take."""

    sampler: Sampler | None
    seed: int | None
    stop: str | Sequence[str]
    ignore_eos: bool
    top_logprobs: int
    adapter: str
    tenant: str
    use_cache: bool

    json_schema: Mapping[str, Any] | str | type
    regex: str
    choices: Sequence[str]

    image: Medium | Sequence[Medium] | None
    audio: Medium | Sequence[Medium] | None
    tools: Iterable[Tool]
    tool_choice: str
    parallel_tool_calls: bool
    enable_thinking: bool
    reasoning_effort: str
    thinking_budget: int
    chat_template_kwargs: Mapping[str, Any]

    temperature: float
    top_k: int
    top_p: float
    min_p: float
    min_tokens_to_keep: int
    xtc_probability: float
    xtc_threshold: float
    logit_bias: Mapping[int, float]
    repetition_penalty: float
    presence_penalty: float
    frequency_penalty: float
    repetition_context_size: int
    presence_context_size: int
    frequency_context_size: int

    generation_mode: str
    diffusion_sampler: str
    block_length: int
    max_denoising_steps: int
    threshold: float
    min_threshold: float
    editing_threshold: float
    num_to_transfer: int
    max_transfer_per_step: int
    max_post_steps: int
    stability_steps: int
    diffusion_min_canvas_length: int
    diffusion_max_canvas_length: int
    diffusion_full_canvas: bool

    num_draft_tokens: int
    kv_bits: float | None
    kv_quant_scheme: str
    kv_group_size: int
    quantized_kv_start: int
    max_kv_size: int | None


def take_model(model: Model, options: dict[str, Any]) -> Model:
    """Removes from `options` those that only loading can set, and gives the model that has them."""
    changes = {name: value for name in _LOAD_OPTIONS if (value := options.pop(name, None)) is not None}
    if isinstance(draft := changes.get("draft_model"), Model):
        changes["draft_model"] = draft.info.folder
    for name, subject in _LOAD_DETAILS.items():
        # Scripts pass these as mlx-lm's defaults, whether or not they use what they describe.
        if (value := options.pop(name, None)) is not None and {**model._options, **changes}.get(subject):
            changes[name] = value
    for name in _BATCH_SHAPES:
        if options.pop(name, None) is not None:
            warnings.warn(
                f"{name} has no effect; load() takes prefill_step_size and max_sequences", stacklevel=3
            )
    return model._with(changes)


def as_list(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


def _take_prompt(tokenizer: TokenizerWrapper, prompt: Any, options: dict[str, Any]) -> dict[str, Any]:
    attachments = {kind: as_list(options.pop(kind, None)) for kind in MEDIA_KINDS}
    tools, variables = options.pop("tools", None), options.pop("chat_template_kwargs", None)
    settings = {name: options.pop(name) for name in _CHAT_SETTINGS if name in options}
    needs_messages = any(attachments.values()) or tools or variables or settings

    if isinstance(prompt, TemplatedText | TemplatedTokens) and (
        needs_messages or prompt.conversation.media_parts
    ):
        conversation = prompt.conversation
        if prompt != tokenizer._render(conversation, tokenize=isinstance(prompt, list)):
            raise InvalidInputError("the prompt was changed after apply_chat_template; give messages instead")
    elif isinstance(prompt, str):
        if not needs_messages:
            has_bos = tokenizer.bos_token is not None and prompt.startswith(tokenizer.bos_token)
            return {"prompt": tokenizer.encode(prompt, add_special_tokens=not has_bos)}
        conversation = Conversation([{"role": "user", "content": prompt}])
    elif isinstance(prompt, Sequence) and prompt and isinstance(prompt[0], Mapping):
        conversation = Conversation(prompt)
    elif needs_messages:
        raise InvalidInputError("media, tools and reasoning settings need messages or text, not token ids")
    else:
        return {"prompt": ids_of(prompt)}

    conversation = replace(
        conversation,
        tools=tools or conversation.tools,
        variables={**conversation.variables, **(variables or {})},
        settings={**conversation.settings, **settings},
    )
    return {"chat": conversation.with_media(attachments)}


def _merge(options: dict[str, Any], settings: Mapping[str, Any], source: str) -> None:
    if twice := options.keys() & settings.keys():
        raise InvalidInputError(f"{min(twice)} cannot be given together with {source}")
    options.update(settings)


def _choose_in_python(
    processors: Sequence[LogitsProcessor], sampler: Sampler | None
) -> Callable[[Ids, Floats], None]:
    def choose(tokens: Ids, logits: Floats) -> None:
        for processor in processors:
            result = np.asarray(processor(tokens, logits[None]), np.float32)
            if result.size != logits.size:
                raise InvalidInputError(
                    f"a logits processor must return {logits.size} logits, not {result.size}"
                )
            logits[:] = result.ravel()
        if sampler is not None:
            token = np.asarray(sampler(log_softmax(logits[None]))).item()
            if not isinstance(token, int) or not 0 <= token < logits.size:
                raise InvalidInputError(f"the sampler must return a token below {logits.size}, not {token!r}")
            logits.fill(-np.inf)
            logits[token] = 0

    return choose


def _settle_sampling(options: dict[str, Any], callbacks: Callbacks) -> None:
    """Hands the engine what it can do itself, and the rest as a callback."""
    sampler = options.pop("sampler", None)
    if isinstance(sampler, StandardSampler) and not sampler.xtc_special_tokens:
        settings = {name: value for name, value in asdict(sampler).items() if name != "xtc_special_tokens"}
        _merge(options, settings, "a sampler")
        sampler = None
    elif sampler is not None:
        if not callable(sampler):
            raise TypeError(f"sampler must be callable, not {type(sampler).__name__}")
        _merge(options, dict.fromkeys(_AFTER_PYTHON), "a sampler that runs in Python")

    processors = as_list(options.pop("logits_processors", None))
    own = [it.settings() for it in processors if isinstance(it, LogitBias | Penalty)]
    order = [name for settings in own for name in settings if "context" not in name]
    engine_order = ["logit_bias", "repetition_penalty", "presence_penalty", "frequency_penalty"]
    if (
        sampler is None
        and len(own) == len(processors)
        and order == [it for it in engine_order if it in order]
    ):
        for settings in own:
            _merge(options, settings, "logits_processors that set it")
        processors = []
    if processors or sampler is not None:
        options["on_logits"] = callbacks.guard(_choose_in_python(processors, sampler))


def make_request(
    model: Model, tokenizer: TokenizerWrapper, prompt: Prompt, given: Mapping[str, Any], callbacks: Callbacks
) -> dict[str, Any]:
    options = {name: value for name, value in given.items() if value is not None}
    request = _take_prompt(tokenizer, prompt, options)
    _settle_sampling(options, callbacks)
    if "seed" not in options and options.get("temperature"):
        options["seed"] = fresh_seed()
    if (schema := options.get("json_schema")) is not None and not isinstance(schema, str):
        is_pydantic = hasattr(schema, "model_json_schema")
        options["json_schema"] = json.dumps(schema.model_json_schema() if is_pydantic else schema)
    options["stop"] = as_list(options.get("stop"))
    options["extra_end_tokens"] = [] if options.get("ignore_eos") else sorted(tokenizer.eos_token_ids)
    options["ignore_eos"] = True
    options = {name: value for name, value in options.items() if value is not None}
    return {**_NEUTRAL, "adapter": model._adapter, **options, **request}
