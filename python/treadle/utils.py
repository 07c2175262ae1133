"""Loading a model."""

import json
import os
import sys
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal, TypedDict, Unpack, overload

from .errors import InvalidInputError
from .model import Model
from .tokenizer_utils import TokenizerWrapper

PathLike = str | os.PathLike[str]


class LoadOptions(TypedDict, total=False):
    device: Literal["auto", "cpu", "cuda", "reference"]
    threads: int
    kernels: str
    deterministic: bool
    quantize_bits: int
    quantize_mode: Literal["affine", "mxfp4", "nvfp4", "mxfp8"]
    quantize_group_size: int
    adapters: Mapping[str, PathLike]
    context_size: int
    prefill_step_size: int
    max_sequences: int
    memory_limit: int
    cache_limit: int
    cache_dir: PathLike
    cache_dir_limit: int
    kv_bits: float
    kv_quant_scheme: Literal["uniform", "turboquant"]
    kv_group_size: int
    quantized_kv_start: int
    max_kv_size: int
    chat_template: str
    tool_parser_type: str
    max_media_items: int
    max_media_bytes: int
    max_image_pixels: int
    max_audio_seconds: float
    draft_model: PathLike
    draft_kind: Literal["mtp", "dflash", "eagle3", "model", "ngram"]
    num_draft_tokens: int
    draft_quantize_bits: int
    on_download: Callable[[str, int, int], object]


def refuse_revision(revision: str | None) -> None:
    if revision not in (None, "main"):
        raise InvalidInputError("only the revision main is fetched; download another and give its folder")


def _show_download(file: str, done: int, total: int) -> None:
    if sys.stderr and sys.stderr.isatty():
        end = "\n" if done == total else ""
        print(f"\rDownloading {file}: {done / 1e6:.0f} of {total / 1e6:.0f} MB", end=end, file=sys.stderr)


@overload
def load(
    path_or_hf_repo: PathLike,
    tokenizer_config: Mapping[str, Any] | None = None,
    model_config: Mapping[str, Any] | None = None,
    adapter_path: PathLike | None = None,
    lazy: bool = False,
    return_config: Literal[False] = False,
    revision: str | None = None,
    trust_remote_code: bool = False,
    **options: Unpack[LoadOptions],
) -> tuple[Model, TokenizerWrapper]: ...
@overload
def load(
    path_or_hf_repo: PathLike,
    tokenizer_config: Mapping[str, Any] | None = None,
    model_config: Mapping[str, Any] | None = None,
    adapter_path: PathLike | None = None,
    lazy: bool = False,
    *,
    return_config: Literal[True],
    revision: str | None = None,
    trust_remote_code: bool = False,
    **options: Unpack[LoadOptions],
) -> tuple[Model, TokenizerWrapper, dict[str, Any]]: ...
def load(
    path_or_hf_repo: PathLike,
    tokenizer_config: Mapping[str, Any] | None = None,
    model_config: Mapping[str, Any] | None = None,
    adapter_path: PathLike | None = None,
    lazy: bool = False,
    return_config: bool = False,
    revision: str | None = None,
    trust_remote_code: bool = False,
    **options: Any,
) -> tuple[Model, TokenizerWrapper] | tuple[Model, TokenizerWrapper, dict[str, Any]]:
    """Loads a folder or a Hugging Face id, and returns the model and its tokenizer.

    `tokenizer_config` may set `eos_token` and `chat_template`. Requests use the LoRA folder `adapter_path`,
    unless they name one of `adapters`. `LoadOptions` lists the other options.
    """
    config = dict(tokenizer_config or {})
    eos_token = config.pop("eos_token", None)
    options.setdefault("chat_template", config.pop("chat_template", None))
    if config.pop("trust_remote_code", False) or trust_remote_code:
        warnings.warn("trust_remote_code has no effect: no code from a model is ever run", stacklevel=2)
    if lazy:
        warnings.warn("lazy has no effect: weights are always read at once", stacklevel=2)
    if changes := [*config, *(model_config or {})]:
        raise InvalidInputError(
            f"{changes[0]} cannot be set while loading; edit a copy of the model's config"
        )
    refuse_revision(revision)

    on_download = options.pop("on_download", _show_download)
    options = {name: os.fspath(it) if isinstance(it, os.PathLike) else it for name, it in options.items()}
    options["adapters"] = {name: os.fspath(path) for name, path in options.get("adapters", {}).items()}
    adapter = None if adapter_path is None else os.fspath(adapter_path)
    if adapter is not None:
        options["adapters"][adapter] = adapter

    model = Model(os.fspath(path_or_hf_repo), options, adapter, on_download)
    tokenizer = TokenizerWrapper(model, eos_token)
    if return_config:
        return model, tokenizer, json.loads(Path(model.info.folder, "config.json").read_bytes())
    return model, tokenizer
