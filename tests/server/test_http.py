"""The protocol, its limits, and who may call."""

import json
import subprocess

import openai
import pytest

from serving import CHAT, COMPLETIONS, Answer, raw_request, user, wait_until

BODY = {"prompt": "Hi", "max_tokens": 2}


def read_to_end(connection):
    with connection.makefile("rb") as file:
        return file.read()


def exchange(server, data):
    with server.connect() as connection:
        connection.sendall(data)
        return Answer.from_socket(connection)


def test_routes(tiny):
    assert tiny.get("/nothing%FF").error(404)["code"] == "unknown_url"
    wrong_method = tiny.get(CHAT)
    assert wrong_method.error(405) and wrong_method.headers["Allow"] == "POST"
    assert tiny.ok("/chat/completions?beta=true", messages=user("Hi"), max_tokens=1)["choices"]
    assert tiny.get("/v1/models/").json == tiny.get("/models").json
    head = tiny.send("HEAD", "/health")
    assert (head.status, head.data) == (200, b"")


@pytest.mark.parametrize(
    "body", [b"", b"{", b"[]", b'{"prompt": "\xff"}', b'{"prompt": "a", "x": ' + b"[" * 100_000]
)
def test_a_bad_body_is_a_400(tiny, body):
    assert tiny.send("POST", COMPLETIONS, body).error(400)


def test_bad_http(tiny):
    assert exchange(tiny, b"hello there\r\n\r\n").error(400)
    assert exchange(tiny, b"POST /tokenize HTTP/1.1\r\nContent-Length: -1\r\n\r\n").error(400)
    assert exchange(tiny, b"GET /health HTTP/1.1\r\nX: " + b"a" * 100_000 + b"\r\n\r\n").error(431)


def test_requests_may_be_pipelined_or_dribbled(tiny):
    request = raw_request(COMPLETIONS, BODY | {"stream": True})
    with tiny.connect() as connection:
        for byte in request:
            connection.sendall(bytes([byte]))
        connection.sendall(request * 2 + b"GET /health HTTP/1.1\r\nConnection: close\r\n\r\n")
        answers = read_to_end(connection)
    assert (answers.count(b"HTTP/1.1 200"), answers.count(b"[DONE]")) == (4, 3)


def test_chunked_bodies_continue_and_http_1_0(tiny):
    data = json.dumps(BODY | {"stream": True}).encode()
    assert tiny.send("POST", COMPLETIONS, iter([data[:5], data[5:]])).chunks
    with tiny.connect() as connection:
        connection.sendall(
            b"POST /v1/completions HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: %d\r\n\r\n" % len(data)
        )
        assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(data)
        assert Answer.from_socket(connection).chunks
    old = exchange(tiny, raw_request(COMPLETIONS, BODY | {"stream": True}).replace(b"HTTP/1.1", b"HTTP/1.0"))
    assert old.chunks and "Transfer-Encoding" not in old.headers


def test_a_large_body_is_a_413(serve):
    server = serve("--max-body-size", "10KB")
    assert "10000 bytes" in server.send("POST", COMPLETIONS, b" " * 5_000_000).error(413)["message"]
    assert server.send("POST", COMPLETIONS, iter([b" " * 4000] * 3)).error(413)
    assert server.send("POST", COMPLETIONS, json.dumps(BODY).ljust(10_000)).status == 200
    assert server.post(COMPLETIONS, prompt="a" * 1000, n=20).error(400)["param"] == "n"


def test_a_slow_request_is_a_408(serve):
    server = serve("--header-timeout", 0.2, "--stall-timeout", 0.2)
    assert "headers" in exchange(server, b"GET /health HTTP/1.1\r\nHo").error(408)["message"]
    assert "body" in exchange(server, raw_request(COMPLETIONS, BODY)[:-1]).error(408)["message"]


def test_api_key(serve):
    server = serve(env={"TREADLE_API_KEY": "sesame"})
    for wrong in (
        {},
        {"Authorization": "Bearer "},
        {"Authorization": "sesame"},
        {"x-api-key": "sesamesesame"},
    ):
        assert server.post(COMPLETIONS, wrong, **BODY).error(401)["code"] == "invalid_api_key"
    for path in ("/v1/models", "/metrics", "/cache/stats", "/tokenizer_info"):
        assert server.get(path).error(401)
    assert server.post("/unload").error(401)
    with pytest.raises(openai.AuthenticationError):
        server.client("other").models.list()
    assert server.client("sesame").models.list().data
    assert server.complete(headers={"x-api-key": "sesame", "Authorization": "Bearer other"})
    assert server.get("/health").json.keys() == {"status", "step_seconds"}
    assert "sesame" not in server.log


@pytest.mark.parametrize(
    "header",
    [
        {"Origin": "https://site.example"},
        {"Origin": "null"},
        {"Origin": "http://localhost.example"},
        {"Host": "site.example:8080"},
        {"Host": "127.0.0.1.example"},
    ],
)
def test_foreign_origins_and_hosts_are_refused(tiny, header):
    for answer in (tiny.post(COMPLETIONS, header, **BODY), tiny.send("OPTIONS", COMPLETIONS, None, header)):
        assert answer.error(403) and "Access-Control-Allow-Origin" not in answer.headers


def test_local_and_allowed_origins_and_hosts(serve):
    server = serve(
        "--allowed-origins", "https://a.example, https://B.example/", "--allowed-hosts", "box.example"
    )
    for host in ("localhost:1", "[::1]:1", "[::1]", "Box.example:1"):
        assert server.get("/health", {"Host": host}).status == 200
    for origin in ("https://b.example", "http://localhost:3000"):
        asked = {"Origin": origin, "Access-Control-Request-Headers": "authorization"}
        preflight = server.send("OPTIONS", CHAT, None, asked)
        assert (preflight.status, preflight.headers["Access-Control-Allow-Headers"]) == (204, "authorization")
        for answer in (
            preflight,
            server.post(COMPLETIONS, asked, stream=True, **BODY),
            server.post(CHAT, asked),
        ):
            assert answer.headers["Access-Control-Allow-Origin"] == origin
    assert server.get("/health", {"Origin": "https://c.example"}).error(403)


@pytest.mark.parametrize(("flags", "shown"), [([], False), (["--log-level", "DEBUG"], True)])
def test_prompts_are_logged_only_for_debugging(serve, flags, shown):
    server = serve(*flags)
    server.complete("a private matter")
    wait_until(lambda: "POST /v1/completions 200" in server.log)
    assert ("private" in server.log) == shown


def test_bad_flags_are_one_line_errors(treadle, goldens, tiny):
    model = goldens / "llama"
    for flags, words in [
        (["--port", tiny.address[1]], "cannot listen"),
        (["--port", 70000], "--port"),
        (["--top-p", 2], "top_p"),
        (["--max-tokens", 0], "--max-tokens"),
        (["--api-key", ""], "--api-key"),
        (["--model", model], "twice"),
        (["--decode-concurrency", 2, "--max-num-seqs", 3], "together"),
    ]:
        command = [treadle, "serve", "--model", model, "--port", "0", *map(str, flags)]
        result = subprocess.run(command, capture_output=True, text=True, timeout=60)
        assert result.returncode == 1 and words in result.stderr and result.stderr.count("\n") == 1
