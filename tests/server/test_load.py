"""Cancellation, time limits, queues, many streams and shutting down."""

import json
import resource
import shutil
import signal
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest

from model_files import read_tensors, write_tensors
from scripted import POISON
from serving import COMPLETIONS, PATIENCE, Answer, wait_until

# With these, a request is still running whenever a test looks.
VAST = ("--context-size", 1_000_000)
ENDLESS = {"prompt": "The weaver", "ignore_eos": True}
LONG_PROMPT = [5 + index % 300 for index in range(400_000)]


def computed(server):
    return server.get("/cache/stats").json["served_tokens"]


@pytest.mark.parametrize("stream", [False, True])
def test_a_disconnect_cancels_in_the_queue_and_in_decode(serve, stream):
    server = serve(*VAST, "--decode-concurrency", 1)
    cold = server.text(cache_prompt=False)
    with server.start(**ENDLESS, stream=stream):
        server.wait_for(running=1)
        with server.start(**ENDLESS, stream=stream):
            server.wait_for(request_queue_depth=1)
        server.wait_for(running=1, request_queue_depth=0)
    server.wait_for(running=0)
    assert server.text() == cold
    summary = server.get("/metrics").json["summary"]
    assert (summary["requests_failed"], summary["in_flight"]) == (2, 0)


@pytest.mark.parametrize("stream", [False, True])
def test_a_disconnect_cancels_prefill_and_keeps_what_was_read(serve, stream):
    server = serve(*VAST, "--prefill-step-size", 64)
    with server.start(prompt=LONG_PROMPT, stream=stream):
        wait_until(lambda: computed(server) >= 256)
    server.wait_for(running=0)
    done = computed(server)
    assert server.complete(LONG_PROMPT[: done + 1])["usage"]["prompt_tokens_details"]["cached_tokens"] == done


def test_a_long_prefill_sends_keep_alives_and_stalls_nobody(serve):
    server = serve(*VAST, "--keep-alive-interval", 0.1, "--prefill-step-size", 32)
    alone = server.text()
    with server.start(prompt=LONG_PROMPT, stream=True) as connection, connection.makefile("rb") as lines:
        assert next(line for line in lines if line.startswith(b": keepalive")).endswith(b"/400000\n")
        assert server.text() == alone
        assert server.get("/v1/models").status == 200
        server.wait_for(status="ok", running=1)


def test_token_timeout(serve):
    server = serve(*VAST, "--token-timeout", 0.5, "--prefill-step-size", 32)
    assert server.post(COMPLETIONS, prompt=LONG_PROMPT).error(504)["code"] == "token_timeout"
    assert (
        "--token-timeout"
        in server.post(COMPLETIONS, prompt=LONG_PROMPT, stream=True).chunks[-1]["error"]["message"]
    )
    server.wait_for(running=0)
    with server.start(**ENDLESS):
        server.wait_for(running=1)
        time.sleep(1)
        assert server.get("/health").json["running"] == 1


def test_health_shows_a_stuck_step(serve):
    server = serve("--device", "reference", "--prefill-step-size", 1024, "--step-timeout", 0.02)
    with server.start(prompt=LONG_PROMPT[:1024], max_tokens=1):
        stuck = wait_until(lambda: (answer := server.get("/health")).status == 503 and answer)
    assert stuck.json["status"] == "stalled"
    server.wait_for(status="ok", running=0)


def test_health_stays_green_after_a_step_that_fails_one_request(serve_caller):
    server = serve_caller()
    assert "not finite" in server.post(COMPLETIONS, prompt=POISON).error(500)["message"]
    server.ok("/memory/reset-peak")  # It waits for the engine.
    assert server.get("/health").json["status"] == "ok"


def test_health_shows_a_model_that_fails_every_request(serve, goldens, tmp_path):
    weights = shutil.copytree(goldens / "llama", tmp_path / "model") / "model.safetensors"
    write_tensors(weights, read_tensors(weights) | {"model.norm.weight": ("F32", np.full(64, np.nan, "<f4"))})
    server = serve("--api-key", "k", model=weights.parent)
    key = {"x-api-key": "k"}
    assert server.post(COMPLETIONS, key, prompt="a").status == 500
    server.wait_for(status="failed")
    assert server.get("/health").status == 503 and "fault" not in server.get("/health").json
    assert "not finite" in server.get("/health", key).json["fault"]


def test_health_shows_a_machine_that_cannot_load_a_model_until_it_can(serve, goldens, tmp_path):
    config = shutil.copytree(goldens / "llama", tmp_path / "model") / "config.json"
    server = serve(model=config.parent)
    server.ok("/unload")
    config.rename(tmp_path / "config.json")
    config.symlink_to("/proc/self/mem")  # Reading its start gives what a failing disk gives.
    assert server.post(COMPLETIONS, prompt="a").error(503)["code"] == "model_load_failed"
    assert "Input/output error" in server.get("/health").json["fault"]
    (tmp_path / "config.json").replace(config)
    assert server.text() and server.get("/health").status == 200


def test_a_full_queue_is_a_429(serve):
    server = serve(*VAST, "--max-queue", 2, "--max-num-seqs", 1)
    with server.start(**ENDLESS), server.start(**ENDLESS):
        server.wait_for(running=1, request_queue_depth=1)
        refusal = server.post(COMPLETIONS, **ENDLESS)
        assert refusal.error(429)["code"] == "queue_full" and int(refusal.headers["Retry-After"]) > 0
    server.wait_for(running=0, request_queue_depth=0)
    assert server.text()


@pytest.mark.parametrize(
    "limit", [("--max-unread", "100KB"), ("--max-unread", "1GB", "--stall-timeout", 0.3)]
)
def test_a_client_that_does_not_read_is_cut_off(serve, limit):
    server = serve(*VAST, *limit)
    with server.start(**ENDLESS, stream=True, logprobs=20, n=8):
        wait_until(lambda: server.get("/metrics").json["summary"]["requests_failed"] == 1)
        server.wait_for(running=0)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_drains(serve, number):
    server = serve(*VAST, "--max-num-seqs", 1)
    with server.connect() as idle, server.start(**ENDLESS) as blocker:
        server.wait_for(running=1)
        with (
            server.start(**ENDLESS, max_tokens=50, stream=True) as streamed,
            server.start(**ENDLESS, max_tokens=50) as whole,
        ):
            server.wait_for(request_queue_depth=2)
            server.process.send_signal(number)
            assert idle.recv(1) == b""
            blocker.close()
            assert Answer.from_socket(streamed).chunks[-1]["timings"]["predicted_n"] == 50
            assert Answer.from_socket(whole).json["usage"]["completion_tokens"] == 50
            assert server.process.wait(PATIENCE) == 0


def test_a_second_signal_ends_the_requests(serve):
    server = serve(*VAST)
    with server.start(**ENDLESS):
        server.wait_for(running=1)
        server.process.terminate()
        wait_until(lambda: "signal again" in server.log)
        server.process.terminate()
        assert server.process.wait(PATIENCE) == 0


def test_a_drain_delay_fails_the_health_check_and_goes_on_serving(serve):
    server = serve("--drain-delay", 3600)
    server.process.terminate()
    server.wait_for(status="draining")
    assert server.get("/health").status == 503
    assert server.complete()["usage"]["completion_tokens"] == 8
    server.process.terminate()
    assert server.process.wait(PATIENCE) == 0


def test_the_port_closes_after_the_drain_delay(serve):
    server = serve(*VAST, "--drain-delay", 0.2)
    with server.start(**ENDLESS):
        server.wait_for(running=1)
        server.process.terminate()
        wait_until(lambda: "finishing 1 requests" in server.log)
        with pytest.raises(ConnectionRefusedError):
            server.connect()
        assert server.process.poll() is None
    assert server.process.wait(PATIENCE) == 0


def test_an_idle_server_sleeps(serve):
    server = serve("--threads", 2)
    server.complete()

    def processor_seconds():
        tasks = Path(f"/proc/{server.process.pid}/task").iterdir()
        return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9

    with server.connect():
        time.sleep(0.3)
        before = processor_seconds()
        time.sleep(1)
        assert processor_seconds() - before < 0.01


def test_a_thousand_streams_finish_within_the_budget(serve):
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    server = serve(
        "--memory-limit", "3MB", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (256, hard))
    )
    bodies = [
        {"prompt": [5 + index % 300] * 20, "seed": index, "temperature": 1, "max_tokens": 60}
        for index in range(1000)
    ]
    with ExitStack() as stack:
        connections = [
            stack.enter_context(server.start(**body, ignore_eos=True, stream=True)) for body in bodies
        ]
        streams = [Answer.from_socket(connection).chunks for connection in connections]
    assert {chunks[-1]["timings"]["predicted_n"] for chunks in streams} == {60}
    stats = server.get("/cache/stats").json
    assert stats["memory"]["peak_bytes"] <= 3_000_000 and stats["evictions"] > 0
    for body, chunks in list(zip(bodies, streams, strict=True))[::50]:
        assert "".join(chunk["choices"][0]["text"] for chunk in chunks) == server.text(
            **body, cache_prompt=False
        )


@pytest.mark.parametrize("route", [[], ["--chat"]])
def test_bench_measures_a_server(treadle, serve, route):
    server = serve("--api-key", "k")
    command = [
        treadle,
        "bench",
        "--url",
        server.url,
        "-b",
        "3",
        "-p",
        "8",
        "-g",
        "40",
        "--depth",
        "30",
        *route,
    ]
    result = json.loads(
        subprocess.run([*command, "--api-key", "k", "--json"], capture_output=True, check=True).stdout
    )
    assert [(trial["generated_tokens"], trial["cached_tokens"] > 90) for trial in result["trials"]] == [
        (120, True)
    ] * 3
    assert result["overall_tps"] > 0
    assert all(0 <= result[key]["p50"] <= result[key]["p99"] for key in ("first_token_ms", "inter_token_ms"))
    refused = subprocess.run(command, capture_output=True, text=True)
    assert refused.returncode == 1 and "answered 401" in refused.stderr
