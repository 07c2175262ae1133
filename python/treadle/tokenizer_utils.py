"""A model's tokenizer and chat template, with the names that transformers gives them."""

import json
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from operator import index
from pathlib import Path
from typing import Any, Literal, overload

from ._chat import Conversation, Message, TemplatedText, TemplatedTokens, Tool, tools_as_json
from .errors import InvalidInputError
from .model import Model, ids_of

# transformers takes these itself, so they are not meant for the template.
_UNSUPPORTED = ("chat_template", "max_length", "padding", "return_dict", "return_tensors", "truncation")


class StreamingDetokenizer:
    """Turns tokens into text as they come, and holds back a character until it is whole."""

    def __init__(self, decode: Callable[[list[int]], str]) -> None:
        self._decode = decode
        self.reset()

    def reset(self) -> None:
        self.tokens: list[int] = []
        self.text = ""
        self.offset = 0

    def add_token(self, token: int) -> None:
        self.tokens.append(index(token))
        text = self._decode(self.tokens).rstrip("\ufffd")
        # With byte tokens, one unfinished character spoils those that came just before it.
        self.text = max(self.text, text, key=len)

    def finalize(self) -> None:
        self.text = self._decode(self.tokens)

    @property
    def last_segment(self) -> str:
        """The text that has come since this was last read."""
        segment, self.offset = self.text[self.offset :], len(self.text)
        return segment


class TokenizerWrapper:
    def __init__(self, model: Model, eos_token: str | None = None) -> None:
        self._native = model._native
        self._info = info = model.info
        self.name_or_path = info.name
        self.vocab_size = info.vocabulary
        """The number of logits, which may exceed `len(tokenizer)`."""
        self.bos_token_id, self.eos_token_id, self.pad_token_id = (
            token if token >= 0 else None for token in (info.bos_token, info.eos_token, info.pad_token)
        )
        self.eos_token_ids = set(info.end_tokens)
        """The tokens that end a reply. It may be changed."""
        if eos_token is not None:
            self.add_eos_token(eos_token)
            self.eos_token_id = self._native.token_id(eos_token)
        self.think_start, self.think_end, self.tool_call_start, calls_end = (
            tag or None for tag in self._native.markup()
        )
        self.has_thinking = self.think_start is not None
        self.has_tool_calling = self.tool_call_start is not None
        self.tool_call_end = (calls_end or "") if self.has_tool_calling else None

    def __len__(self) -> int:
        return len(self._spellings)

    @cached_property
    def _spellings(self) -> dict[int, str]:
        folder = Path(self._info.folder)
        whole = json.loads((folder / "tokenizer.json").read_bytes())
        spellings = {token: text for text, token in whole["model"]["vocab"].items()}
        spellings |= {added["id"]: added["content"] for added in whole.get("added_tokens") or []}
        if (config := folder / "tokenizer_config.json").exists():
            for added in (json.loads(config.read_bytes()).get("added_tokens_decoder") or {}).values():
                if (token := self._native.token_id(added["content"])) is not None:
                    spellings[token] = added["content"]
        return spellings

    @property
    def bos_token(self) -> str | None:
        return None if self.bos_token_id is None else self.decode(self.bos_token_id)

    @property
    def eos_token(self) -> str | None:
        return None if self.eos_token_id is None else self.decode(self.eos_token_id)

    @property
    def pad_token(self) -> str | None:
        return None if self.pad_token_id is None else self.decode(self.pad_token_id)

    @pad_token.setter
    def pad_token(self, token: str | None) -> None:
        self.pad_token_id = None if token is None else self._id_of(token)

    @property
    def think_start_id(self) -> int | None:
        return None if self.think_start is None else self._id_of(self.think_start)

    @property
    def think_end_id(self) -> int | None:
        return None if self.think_end is None else self._id_of(self.think_end)

    @property
    def detokenizer(self) -> StreamingDetokenizer:
        """A new one each time."""
        return StreamingDetokenizer(self.decode)

    @property
    def has_chat_template(self) -> bool:
        return self._info.has_chat_template

    @property
    def chat_template(self) -> str | None:
        return self._info.chat_template if self.has_chat_template else None

    @chat_template.setter
    def chat_template(self, template: str) -> None:
        raise InvalidInputError("a loaded model keeps its template; use load(..., chat_template=...)")

    def _id_of(self, token: str) -> int:
        if (found := self._native.token_id(token)) is None:
            raise InvalidInputError(f"{token!r} is not a token of this model")
        return found

    def tool_parser(self, text: str, tools: Iterable[Tool] | None = None) -> Any:
        """From what lies between `tool_call_start` and `tool_call_end` to a call's name and arguments.

        Several calls come as a list. `tools` tells the types of arguments, where the format leaves them open.
        """
        reply = f"{self.tool_call_start or ''}{text}{self.tool_call_end or ''}"
        found = self._native.parse_tool_calls(reply, tools_as_json(tools))
        if not found or not all(is_complete for _, _, is_complete in found):
            raise InvalidInputError(f"this is not a whole tool call: {text[:200]!r}")
        calls = [{"name": name, "arguments": json.loads(arguments)} for name, arguments, _ in found]
        return calls[0] if len(calls) == 1 else calls

    def add_eos_token(self, token: str | int) -> None:
        found = int(token) if isinstance(token, int) or token.isdecimal() else self._native.token_id(token)
        if found is None:
            raise InvalidInputError(f"{token!r} is not a token of this model; stop= takes any text")
        self.eos_token_ids.add(found)

    def encode(self, text: str, add_special_tokens: bool = True) -> list[int]:
        if not isinstance(text, str):
            raise TypeError(f"encode takes a str, not {type(text).__name__}")
        return self._native.tokenize(text, add_special_tokens)

    def decode(
        self,
        token_ids: int | Iterable[int],
        skip_special_tokens: bool = False,
        clean_up_tokenization_spaces: bool | None = None,
    ) -> str:
        if clean_up_tokenization_spaces:
            raise InvalidInputError(
                "clean_up_tokenization_spaces is not supported: spaces are kept as they are"
            )
        is_list = isinstance(token_ids, Iterable) and getattr(token_ids, "ndim", 1) > 0
        tokens: Any = token_ids if is_list else [token_ids]
        return self._native.detokenize(ids_of(tokens), skip_special_tokens)

    def batch_decode(
        self, sequences: Iterable[Iterable[int]], skip_special_tokens: bool = False
    ) -> list[str]:
        return [self.decode(tokens, skip_special_tokens) for tokens in sequences]

    def get_vocab(self) -> dict[str, int]:
        return {text: token for token, text in self._spellings.items()}

    def tokenize(self, text: str, add_special_tokens: bool = False) -> list[str]:
        return [self._spellings[token] for token in self.encode(text, add_special_tokens)]

    @overload
    def convert_ids_to_tokens(self, ids: int) -> str | None: ...
    @overload
    def convert_ids_to_tokens(self, ids: Iterable[int]) -> list[str | None]: ...
    def convert_ids_to_tokens(self, ids: int | Iterable[int]) -> str | list[str | None] | None:
        find = self._spellings.get
        return [find(token) for token in ids_of(ids)] if isinstance(ids, Iterable) else find(index(ids))

    @overload
    def convert_tokens_to_ids(self, tokens: str) -> int | None: ...
    @overload
    def convert_tokens_to_ids(self, tokens: list[str]) -> list[int | None]: ...
    def convert_tokens_to_ids(self, tokens: str | list[str]) -> int | list[int | None] | None:
        find = self._native.token_id
        return find(tokens) if isinstance(tokens, str) else [find(token) for token in tokens]

    @overload
    def apply_chat_template(
        self,
        conversation: Sequence[Message],
        tools: Iterable[Tool] | None = None,
        *,
        tokenize: Literal[True] = True,
        **variables: Any,
    ) -> list[int]: ...
    @overload
    def apply_chat_template(
        self,
        conversation: Sequence[Message],
        tools: Iterable[Tool] | None = None,
        *,
        tokenize: Literal[False],
        **variables: Any,
    ) -> str: ...
    def apply_chat_template(
        self,
        conversation: Sequence[Message],
        tools: Iterable[Tool] | None = None,
        *,
        tokenize: bool = True,
        add_generation_prompt: bool = False,
        continue_final_message: bool = False,
        **variables: Any,
    ) -> list[int] | str:
        """Renders messages with the model's template, which also sees further keyword arguments.

        A tool is a JSON schema in OpenAI's shape, or a function with type hints and a docstring.
        """
        for name in _UNSUPPORTED:
            if variables.pop(name, None):
                raise TypeError(f"apply_chat_template does not take {name}")
        settings = {
            "add_generation_prompt": add_generation_prompt,
            "continue_final_message": continue_final_message,
            "split_reasoning": False,
        }
        whole = Conversation(conversation, list(tools or []), variables, settings)
        result = self._render(whole, tokenize)
        result.conversation = whole
        return result

    def _render(self, conversation: Conversation, tokenize: bool) -> TemplatedTokens | TemplatedText:
        chat = conversation.as_text()
        if tokenize:
            return TemplatedTokens(self._native.tokenize_chat(chat))
        return TemplatedText(self._native.apply_template(chat))
