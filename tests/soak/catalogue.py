"""The models of the soak, and the requests that it draws from."""

import json
import random
from dataclasses import dataclass
from pathlib import Path

from media_files import data_url, image_part, in_base64, png, wav
from model_files import edit_json
from scripted import POISON, write_scripted_model
from serving import CHAT, COMPLETIONS, MESSAGES, RESPONSES, user
from sounds import SPEECH_MODEL, tone
from tool_model import ANSWERING, CALLING, CHAT_TOOL, MESSAGES_TOOL, RESPONSES_TOOL, TEMPLATE

TESTS = Path(__file__).resolve().parent.parent
SPEECH = "/v1/audio/speech"
CONTEXT = 384
# Stands where a request may say something new each time without changing its reply.
NONCE = "NONCE"
WORDS = ["loom", "warp", "weft", "thread", "shuttle", "the", "and", "red", "green", "Zürich", "\n"]


@dataclass(frozen=True)
class Request:
    kind: str
    path: str
    body: bytes
    status: int = 200


def request(kind, path, status=200, **body):
    return Request(kind, path, json.dumps(body).encode(), status)


def write_models(folder):
    """From each model's name to its folder."""
    write_scripted_model(folder, CALLING, cues={">": ANSWERING})
    edit_json(folder / "tokenizer_config.json", chat_template=TEMPLATE)
    edit_json(folder / "config.json", max_position_embeddings=CONTEXT)
    return {
        "drafted": TESTS / "goldens" / "llama",
        "recurrent": TESTS / "media_goldens" / "qwen3_5",
        "sliding": TESTS / "media_goldens" / "gemma4",
        "diffusion": TESTS / "diffusion" / "llada2_moe",
        "speaker": SPEECH_MODEL,
        "caller": folder,
    }


class Author:
    """Makes random requests. Many share an opening, and hardly any two have the same reply."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.openings = ["", "", *(self.words(count) for count in (4, 12, 24))]

    def words(self, count):
        return " ".join(self.random.choices(WORDS, k=count))

    def prompt(self):
        return f"{self.random.choice(self.openings)} {self.words(3)}"

    def sampling(self):
        # Left to itself a tiny model repeats one token, which would make any two replies equal.
        return {
            "temperature": self.random.choice([1, 3]),
            "seed": self.random.randrange(1 << 30),
            "max_tokens": self.random.choice([2, 3, 4, 6, 8, 12, 40]),
            "stream": self.random.random() < 0.5,
        }

    def text_model(self):
        return self.random.choice(["drafted", "drafted", "recurrent", "sliding"])

    def on_any_api(self, kind, model, chat, responses, messages):
        """Takes the fields for each of the APIs."""
        path, fields = self.random.choice([(CHAT, chat), (RESPONSES, responses), (MESSAGES, messages)])
        return request(kind, path, model=model, **self.sampling() | fields)

    def said(self, kind, model, **fields):
        chat = {"messages": user(self.prompt()), **fields}
        return self.on_any_api(kind, model, chat, {"input": self.prompt(), **fields}, chat)

    def chat(self):
        return self.said("chat", self.text_model())

    def diffusion(self):
        return self.said("diffusion", "diffusion", max_tokens=8, block_length=8, max_denoising_steps=3)

    def completion(self):
        extras = [{"n": 2}, {"logprobs": 2}, {"stop": "e"}, {"repetition_penalty": 1.3}, {"temperature": 0}]
        fields = self.sampling() | self.random.choice(extras)
        return request("completion", COMPLETIONS, model=self.text_model(), prompt=self.prompt(), **fields)

    def schema(self):
        colours = {"type": "array", "items": {"enum": self.random.sample(WORDS, 3)}, "maxItems": 3}
        schema = {"title": NONCE, "type": "object", "properties": {"a": colours}, "required": ["a"]}
        named = {"name": "answer", "schema": schema}
        messages = user(self.prompt())
        return self.on_any_api(
            "schema",
            self.text_model(),
            {"messages": messages, "response_format": {"type": "json_schema", "json_schema": named}},
            {"input": self.prompt(), "text": {"format": {"type": "json_schema", **named}}},
            {"messages": messages, "output_config": {"format": {"type": "json_schema", "schema": schema}}},
        )

    def tools(self):
        fields = {"temperature": 0, "max_tokens": self.random.choice([9, 20])}
        question = self.words(2)
        return self.on_any_api(
            "tools",
            "caller",
            {"messages": user(question), "tools": [CHAT_TOOL], **fields},
            {"input": question, "tools": [RESPONSES_TOOL], **fields},
            {"messages": user(question), "tools": [MESSAGES_TOOL], **fields},
        )

    def image(self):
        data = png(self.random.randrange(8), 24, 24)
        source = {"type": "base64", "media_type": "image/png", "data": in_base64(data)}
        text = {"type": "text", "text": self.words(2)}
        parts = [{"type": "input_image", "image_url": data_url(data)}, text | {"type": "input_text"}]
        return self.on_any_api(
            "image",
            self.random.choice(["recurrent", "sliding"]),
            {"messages": user([image_part(data_url(data)), text])},
            {"input": user(parts)},
            {"messages": user([{"type": "image", "source": source}, text])},
        )

    def sound(self):
        clip = {"data": in_base64(wav(self.random.randrange(4), 0.1, 16000)), "format": "wav"}
        messages = user([{"type": "input_audio", "input_audio": clip}])
        return request("sound", CHAT, model="sliding", messages=messages, **self.sampling())

    def speech(self):
        fields = {key: self.sampling()[key] for key in ("seed", "stream")}
        if self.random.random() < 0.3:
            fields |= {"ref_audio": in_base64(tone(0.1)), "ref_text": "A tone."}
        text = f"Say {self.words(2)}."
        return request(
            "speech", SPEECH, model="speaker", input=text, max_new_tokens=2, response_format="pcm", **fields
        )

    def bad(self):
        good = self.random.choice([self.chat, self.schema, self.image])()
        cut = self.random.randrange(1, len(good.body))
        half_image = user([image_part(data_url(png()[:200]))])
        return self.random.choice(
            [
                Request("bad", good.path, good.body[:cut], 400),
                Request("bad", good.path, good.body[:cut] + b"\xff" + good.body[cut:], 400),
                Request("bad", "/v1/nowhere", good.body, 404),
                request("bad", CHAT, 400, messages=self.words(2)),
                request("bad", CHAT, 404, model=NONCE, messages=user("Hello")),
                request("bad", CHAT, 400, model="recurrent", messages=half_image),
                request("bad", COMPLETIONS, 400, prompt=[7] * (CONTEXT + 1)),
                request("bad", COMPLETIONS, 400, prompt="Hello", regex=f"({NONCE}"),
                request("failed step", COMPLETIONS, 500, model="caller", prompt=POISON),
            ]
        )


def make_requests(count):
    author = Author(0)
    shares = {
        author.chat: 30,
        author.completion: 20,
        author.schema: 10,
        author.tools: 8,
        author.image: 8,
        author.sound: 2,
        author.diffusion: 6,
        author.speech: 4,
        author.bad: 12,
    }
    return [make() for make, share in shares.items() for _ in range(count * share // 100)]
