"""Runs `treadle serve` on a free loopback port, and talks to it."""

import http.client
import json
import os
import socket
import subprocess
import tempfile
import time
from dataclasses import dataclass
from urllib.parse import urlsplit

import anthropic
import openai

PATIENCE = 120
CHAT = "/v1/chat/completions"
COMPLETIONS = "/v1/completions"
RESPONSES = "/v1/responses"
MESSAGES = "/v1/messages"


def user(text):
    return [{"role": "user", "content": text}]


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return result


def strict_json(data):
    """Refuses NaN, infinities and bad UTF-8, which Python would let through."""

    def refuse(name):
        raise AssertionError(f"{name} is not JSON")

    return json.loads(data.decode("utf-8"), parse_constant=refuse)


@dataclass
class Answer:
    status: int
    headers: http.client.HTTPMessage
    data: bytes

    @classmethod
    def read(cls, response):
        return cls(response.status, response.headers, response.read())

    @classmethod
    def from_socket(cls, connection):
        response = http.client.HTTPResponse(connection)
        response.begin()
        return cls.read(response)

    @property
    def json(self):
        return strict_json(self.data)

    @property
    def chunks(self):
        assert (self.status, self.headers["Content-Type"]) == (200, "text/event-stream"), self.data
        *frames, done, rest = self.data.split(b"\n\n")
        assert (done, rest) == (b"data: [DONE]", b"")
        return [strict_json(frame.removeprefix(b"data: ")) for frame in frames if not frame.startswith(b":")]

    @property
    def events(self):
        """Of a stream whose events are named."""
        assert (self.status, self.headers["Content-Type"]) == (200, "text/event-stream"), self.data
        *frames, rest = self.data.split(b"\n\n")
        assert rest == b""
        events = []
        for name, data in (frame.split(b"\n") for frame in frames):
            events.append(strict_json(data.removeprefix(b"data: ")))
            assert name.decode() == f"event: {events[-1]['type']}"
        return events

    def error(self, status):
        assert self.status == status, self.data
        error = self.json["error"]
        assert error.keys() == {"message", "type", "param", "code"}
        return error


class Server:
    def __init__(self, treadle, *flags, env=None, **options):
        self._log = tempfile.NamedTemporaryFile()  # noqa: SIM115 - it lasts as long as the server
        self.process = subprocess.Popen(
            [treadle, "serve", "--port", "0", *map(str, flags)],
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
            env=os.environ | (env or {}),
            **options,
        )
        line = self.process.stdout.readline()
        assert line.startswith("Listening on "), self.log
        self.url = line.split()[-1]
        self.address = (urlsplit(self.url).hostname, urlsplit(self.url).port)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        """Every test also shows that the server ends cleanly, which a sanitizer's finding would prevent."""
        try:
            self.process.terminate()
            assert self.process.wait(PATIENCE if exception[0] is None else 5) == 0, self.log
        finally:
            self.process.kill()
            self.process.stdout.close()
            self._log.close()

    @property
    def log(self):
        with open(self._log.name, errors="replace") as file:
            return file.read()

    def client(self, api_key="unused"):
        return openai.OpenAI(base_url=f"{self.url}/v1", api_key=api_key, max_retries=0)

    def anthropic_client(self, api_key="unused"):
        return anthropic.Anthropic(base_url=self.url, api_key=api_key, max_retries=0, timeout=PATIENCE)

    def send(self, method, path, body=None, headers=None):
        connection = http.client.HTTPConnection(*self.address, timeout=PATIENCE)
        try:
            connection.request(
                method, path, json.dumps(body) if isinstance(body, dict) else body, headers or {}
            )
            return Answer.read(connection.getresponse())
        finally:
            connection.close()

    def get(self, path, headers=None):
        return self.send("GET", path, None, headers)

    def post(self, path, headers=None, **body):
        return self.send("POST", path, body, headers)

    def ok(self, path, headers=None, **body):
        answer = self.post(path, headers, **body)
        assert answer.status == 200, answer.data
        return answer.json

    def complete(self, prompt="The weaver", headers=None, **fields):
        # Left to itself a tiny model repeats one token, which would make any two answers equal.
        defaults = {"max_tokens": 8, "ignore_eos": True, "temperature": 3, "seed": 0}
        return self.ok(COMPLETIONS, headers, prompt=prompt, **defaults | fields)

    def text(self, prompt="The weaver", **fields):
        return self.complete(prompt, **fields)["choices"][0]["text"]

    def connect(self):
        return socket.create_connection(self.address, timeout=PATIENCE)

    def start(self, path=COMPLETIONS, **body):
        """Sends a request and returns its socket, with the answer unread."""
        connection = self.connect()
        connection.sendall(raw_request(path, body))
        return connection

    def wait_for(self, **fields):
        wait_until(lambda: fields.items() <= self.get("/health").json.items())


def raw_request(path, body):
    data = json.dumps(body).encode()
    return f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(data)}\r\n\r\n".encode() + data
