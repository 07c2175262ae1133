"""Conversations, with their media and tools, in the form that the engine takes."""

import inspect
import io
import json
import os
import re
import types
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, Protocol

from .errors import InvalidInputError

Message = Mapping[str, Any]
Tool = Mapping[str, Any] | Callable[..., Any]
MEDIA_KINDS = ("image", "audio")
_JSON_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", list: "array", dict: "object"}
_ORIENTATION_TAG = 0x0112
_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16", "I;16B")
_NEAREST_PNG_MODES = {"La": "LA", "PA": "RGBA", "RGBa": "RGBA"}


class Image(Protocol):
    """Such as Pillow's."""

    def save(self, file: Any, /, format: str) -> None: ...


Medium = str | os.PathLike[str] | bytes | BinaryIO | Image


def _as_png(image: Any) -> bytes:
    """Keeps the orientation of the file that a Pillow image came from, as `save` alone does not."""
    options = {}
    if hasattr(image, "getexif"):
        image.load()  # This turns a TIFF upright, and drops its tag.
        if orientation := image.getexif().get(_ORIENTATION_TAG):
            options["exif"] = type(image.getexif())()
            options["exif"][_ORIENTATION_TAG] = orientation
        if image.mode not in _PNG_MODES:
            image = image.convert(_NEAREST_PNG_MODES.get(image.mode, "RGB"))
    image.save(file := io.BytesIO(), format="PNG", **options)
    return file.getvalue()


def read_medium(source: Medium) -> bytes:
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source)
    if isinstance(source, str) and source.startswith(("http://", "https://", "data:")):
        raise InvalidInputError(f"URLs are not fetched; give a path or bytes instead of {source[:80]}")
    if isinstance(source, str | os.PathLike):
        return Path(source).read_bytes()
    if hasattr(source, "read"):
        return bytes(source.read())
    if hasattr(source, "save"):
        return _as_png(source)
    raise TypeError(f"expected a path, a file, its bytes or a Pillow image, not {type(source).__name__}")


def _schema_of(hint: Any) -> dict[str, Any]:
    origin, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
    if origin is typing.Literal:
        return _schema_of(type(arguments[0])) | {"enum": list(arguments)}
    if origin in (typing.Union, types.UnionType):
        schemas = [_schema_of(argument) for argument in arguments if argument is not types.NoneType]
        nullable = {"nullable": True} if types.NoneType in arguments else {}
        return (schemas[0] if len(schemas) == 1 else {"anyOf": schemas}) | nullable
    if origin not in _JSON_TYPES:
        raise InvalidInputError(f"a tool's argument has the type {hint}; give that tool as a JSON schema")
    items = {"items": _schema_of(arguments[0])} if origin is list and arguments else {}
    return {"type": _JSON_TYPES[origin], **items}


def _describe(function: Callable[..., Any]) -> dict[str, Any]:
    """A tool's schema, from its type hints and a docstring in Google's style."""
    docstring = inspect.getdoc(function) or ""
    hints = typing.get_type_hints(function)
    arguments = inspect.signature(function).parameters
    properties = {name: _schema_of(hints.get(name)) for name in arguments}
    for _, name, text in re.findall(r"^( +)(\w+)(?: \(.*?\))?: *(.*(?:\n\1 .*)*)", docstring, re.MULTILINE):
        if name in properties:
            properties[name].setdefault("description", " ".join(text.split()))
    required = [name for name, argument in arguments.items() if argument.default is argument.empty]
    parameters = {"type": "object", "properties": properties} | ({"required": required} if required else {})
    summary = re.split(r"^(?:Args|Returns|Raises):", docstring, flags=re.MULTILINE)[0].strip()
    return {
        "type": "function",
        "function": {"name": function.__name__, "description": summary, "parameters": parameters},
    }


def tools_as_json(tools: Iterable[Tool] | None) -> str:
    """Empty if there are none."""
    schemas = [_describe(tool) if callable(tool) else tool for tool in tools or []]
    return json.dumps(schemas) if schemas else ""


def _parts_of(message: Message) -> list[Any]:
    content = message.get("content")
    return content if isinstance(content, list) else []


def _kind_of(part: Any) -> str | None:
    kind = part.get("type") if isinstance(part, Mapping) else None
    if kind in ("image_url", "input_audio"):
        raise InvalidInputError(f'give media as {{"type": "image", "image": ...}} or "audio", not as {kind}')
    return kind if kind in MEDIA_KINDS else None


@dataclass(frozen=True)
class Conversation:
    messages: Sequence[Message]
    tools: Iterable[Tool] | None = None
    variables: Mapping[str, Any] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if isinstance(self.messages, str) or not all(isinstance(it, Mapping) for it in self.messages):
            raise TypeError('a conversation is a list of messages such as {"role": "user", "content": "Hi"}')
        # The caller may go on adding to its list.
        object.__setattr__(self, "messages", [dict(message) for message in self.messages])

    @property
    def media_parts(self) -> list[Message]:
        return [part for message in self.messages for part in _parts_of(message) if _kind_of(part)]

    def as_text(self) -> dict[str, Any]:
        """Each image or sound is left as a bare placeholder."""

        def bare(message: Message) -> Message:
            parts = [{"type": part["type"]} if _kind_of(part) else part for part in _parts_of(message)]
            return {**message, "content": parts} if parts else message

        return {
            "messages": json.dumps([bare(message) for message in self.messages]),
            "tools": tools_as_json(self.tools),
            "variables": json.dumps(dict(self.variables)),
            **self.settings,
        }

    def with_media(self, attachments: Mapping[str, Sequence[Medium]]) -> dict[str, Any]:
        """The attachments fill the parts that name no file, and the rest go before the user's last text."""
        loose = {kind: list(sources) for kind, sources in attachments.items()}

        def filled(part: Any) -> Any:
            if not (kind := _kind_of(part)):
                return part
            source = part.get(kind, part.get("path", part.get("url")))
            if source is None and not loose[kind]:
                raise InvalidInputError(f"the messages have more {kind} parts than {kind}= has files")
            return {"type": kind, "file": loose[kind].pop(0) if source is None else source}

        messages = [
            {**message, "content": list(map(filled, parts))}
            if (parts := _parts_of(message))
            else dict(message)
            for message in self.messages
        ]
        if rest := [{"type": kind, "file": source} for kind, sources in loose.items() for source in sources]:
            last = next((message for message in reversed(messages) if message.get("role") == "user"), None)
            if last is None:
                raise InvalidInputError("image and audio need a message of the user's to go with")
            last["content"] = rest + (
                _parts_of(last) or [{"type": "text", "text": last.get("content") or ""}]
            )
        whole = Conversation(messages, self.tools, self.variables, self.settings)
        return whole.as_text() | {
            "media": [(it["type"], read_medium(it["file"])) for it in whole.media_parts]
        }


class TemplatedText(str):
    """A rendered conversation that remembers it, since media can be attached only to messages."""

    conversation: Conversation


class TemplatedTokens(list[int]):
    conversation: Conversation


def asks_for_answer(prompt: object) -> bool:
    """Whether the prompt is a rendered conversation after which a new message starts."""
    if not isinstance(prompt, TemplatedText | TemplatedTokens):
        return False
    return not prompt.conversation.settings["continue_final_message"]
