"""A model's tokenizer and chat template, with the names that transformers gives them."""

from collections.abc import Iterable, Sequence
from operator import index
from typing import Any, Literal, overload

from ._chat import Conversation, Message, TemplatedText, TemplatedTokens, Tool
from .errors import InvalidInputError
from .model import Model, ids_of

# transformers takes these itself, so they are not meant for the template.
_UNSUPPORTED = ("chat_template", "max_length", "padding", "return_dict", "return_tensors", "truncation")


class TokenizerWrapper:
    def __init__(self, model: Model, eos_token: str | None = None) -> None:
        self._native = model._native
        self._info = info = model.info
        self.vocab_size = info.vocabulary
        self.bos_token_id, self.eos_token_id, self.pad_token_id = (
            token if token >= 0 else None for token in (info.bos_token, info.eos_token, info.pad_token)
        )
        self.eos_token_ids = set(info.end_tokens)
        """The tokens that end a reply. It may be changed."""
        if eos_token is not None:
            self.add_eos_token(eos_token)
            self.eos_token_id = self._native.token_id(eos_token)

    @property
    def bos_token(self) -> str | None:
        return None if self.bos_token_id is None else self.decode(self.bos_token_id)

    @property
    def eos_token(self) -> str | None:
        return None if self.eos_token_id is None else self.decode(self.eos_token_id)

    @property
    def pad_token(self) -> str | None:
        return None if self.pad_token_id is None else self.decode(self.pad_token_id)

    @property
    def has_chat_template(self) -> bool:
        return self._info.has_chat_template

    @property
    def chat_template(self) -> str | None:
        """`load` takes another."""
        return self._info.chat_template if self.has_chat_template else None

    def add_eos_token(self, token: str | int) -> None:
        found = int(token) if isinstance(token, int) or token.isdecimal() else self._native.token_id(token)
        if found is None:
            raise InvalidInputError(f"{token!r} is not a token of this model; stop= takes any text")
        self.eos_token_ids.add(found)

    def encode(self, text: str, add_special_tokens: bool = True) -> list[int]:
        if not isinstance(text, str):
            raise TypeError(f"encode takes a str, not {type(text).__name__}")
        return self._native.tokenize(text, add_special_tokens)

    def decode(self, token_ids: int | Iterable[int], skip_special_tokens: bool = False) -> str:
        tokens = ids_of(token_ids) if isinstance(token_ids, Iterable) else [index(token_ids)]
        return self._native.detokenize(tokens, skip_special_tokens)

    def batch_decode(
        self, sequences: Iterable[Iterable[int]], skip_special_tokens: bool = False
    ) -> list[str]:
        return [self.decode(tokens, skip_special_tokens) for tokens in sequences]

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
