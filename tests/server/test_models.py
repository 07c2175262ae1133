"""Several models, the cache's routes and the metrics."""

import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from serving import CHAT, COMPLETIONS, Answer, user, wait_until

NAMES = ("a", "b", "c")
# The tiny model needs about 100 MB for a context of this size.
CONTEXT = ("--context-size", 200_000)


@pytest.fixture
def serve_three(serve, goldens):
    def start(*flags):
        models = [flag for name in NAMES for flag in ("--model", goldens / "llama", "--alias", name)]
        return serve(*models, *CONTEXT, *flags, model=None)

    return start


def loaded(server):
    return server.get("/health").json["loaded_models"]


def cached(answer):
    return answer["usage"]["prompt_tokens_details"]["cached_tokens"]


def test_any_name_selects_a_lone_model(tiny, goldens):
    assert tiny.text(model="gpt-4o") == tiny.text(model=str(goldens / "qwen2")) == tiny.text()


def test_names_select_among_several_models_and_open_nothing(serve, goldens, tiny):
    server = serve("--alias", "a,b", "--model", goldens / "qwen2", "--alias", "c")
    assert [model["id"] for model in server.get("/v1/models").json["data"]] == ["a", "b", "c"]
    assert server.get("/v1/models/c").json["status"] == {"value": "unloaded"}
    assert server.text() == server.text(model="b") == tiny.text() != server.text(model="c")
    assert server.complete(model="b")["model"] == "b"
    assert (
        server.post(COMPLETIONS, prompt="a", model=str(goldens / "qwen3")).error(404)["code"]
        == "model_not_found"
    )
    assert server.get("/v1/models/d").error(404)
    assert loaded(server) == ["a", "c"]


def test_the_least_recently_used_model_leaves(serve_three):
    server = serve_three("--memory-limit", "250MB")
    for name, expected in [("b", ["a", "b"]), ("a", ["a", "b"]), ("c", ["a", "c"])]:
        server.complete(model=name)
        assert loaded(server) == expected
        assert 249_999_990 < server.get("/cache/stats").json["memory"]["memory_limit"] <= 250_000_000
    assert server.get("/health").json["effective_context_limit"] == 200_000


def test_an_idle_model_leaves_before_a_busy_one(serve_three):
    server = serve_three("--memory-limit", "250MB")
    with server.start(prompt="a", ignore_eos=True):
        server.wait_for(running=1)
        server.complete(model="b")
        server.complete(model="c")
        server.wait_for(loaded_models=["a", "c"], running=1)


def test_models_take_turns_when_only_one_fits(serve_three, tiny):
    server = serve_three("--memory-limit", "50MB")
    with ThreadPoolExecutor(6) as pool:
        assert set(pool.map(lambda name: server.text(model=name), NAMES * 10)) == {tiny.text()}
    assert len(loaded(server)) == 1


def test_unload_waits_for_requests_and_the_model_comes_back(serve):
    server = serve(*CONTEXT)
    before = server.text()
    with server.start(prompt="a", ignore_eos=True) as running:
        server.wait_for(running=1)
        with server.start("/unload") as unloading:
            server.wait_for(running=1)
            running.close()
            assert Answer.from_socket(unloading).json["status"] == "success"
    assert server.ok("/unload")["status"] == "no_model_loaded"
    server.wait_for(status="ok", loaded_model=None)
    assert server.text() == before


def test_a_model_that_fails_to_load_harms_no_other(serve, goldens, tmp_path):
    folder = shutil.copytree(goldens / "llama", tmp_path / "model")
    server = serve("--model", folder, "--alias", "lost")
    (folder / "model.safetensors").write_bytes(b"")
    assert server.post(COMPLETIONS, prompt="a", model="lost").error(503)["code"] == "model_load_failed"
    assert server.text()


def test_the_cache_is_per_tenant_and_can_be_reset(serve):
    server = serve()
    prompt = list(range(10, 110))
    tenants = [{}, {"X-APC-Tenant": "a"}, {"X-Tenant-Id": "b"}, {}, {"X-Tenant-Id": "a"}]
    answers = [server.complete(prompt, tenant, logprobs=2) for tenant in tenants]
    assert [cached(answer) for answer in answers] == [0, 0, 0, 99, 99]
    assert all(answer["choices"] == answers[0]["choices"] for answer in answers)
    expected = {"lookups_hit": 2, "lookups_miss": 3, "matched_tokens": 198}
    wait_until(lambda: expected.items() <= server.get("/cache/stats").json.items())

    server.ok("/cache/reset")
    stats = server.get("/cache/stats").json
    assert (stats["resident_bytes"], stats["lookups_hit"]) == (0, 0)
    memory = server.ok("/memory/reset-peak")
    assert memory["peak_bytes"] == memory["active_bytes"] < stats["memory"]["peak_bytes"]
    assert cached(server.complete(prompt)) == 0


@pytest.mark.parametrize("flags", [("--prompt-cache-bytes", 0), ("--prompt-cache-size", 0)])
def test_mlx_lms_flags_turn_the_cache_off(serve, flags):
    server = serve(*flags)
    assert [cached(server.complete([5] * 100)) for _ in range(2)] == [0, 0]
    assert not server.get("/cache/stats").json["enabled"]


@pytest.mark.parametrize("limit", [3_000_000, 8_000_000])
def test_memory_stays_bounded_over_lengthening_turns(serve, limit):
    server = serve("--memory-limit", limit)
    for turn in range(1, 200):
        assert server.complete([5 + turn % 7] * (8 * turn), max_tokens=2)["usage"]["completion_tokens"] == 2
    stats = server.get("/cache/stats").json
    assert stats["memory"]["peak_bytes"] <= limit and stats["evictions"] > 0


def test_metrics(serve):
    server = serve("--alias", 'a"b')
    assert server.get("/metrics").json["latest"] is None
    for _ in range(33):
        server.complete(max_tokens=1)
    assert server.get("/metrics").json["latest"]["sliding_decode_tok_s_last_32"] is None
    assert server.post(CHAT, messages=user("Hi"), max_tokens=70, ignore_eos=True, stream=True).chunks

    metrics = server.get("/metrics", {"Accept": "application/json, text/plain"}).json
    latest, summary = metrics["latest"], metrics["summary"]
    assert len(metrics["recent"]) == 32 and metrics["recent"][-1] == latest
    assert (latest["endpoint"], latest["stream"], latest["completion_tokens"]) == (CHAT, True, 70)
    assert 0 < latest["ttft_s"] <= latest["request_elapsed_s"] and latest["sliding_decode_tok_s_first_64"] > 0
    assert (summary["requests_completed"], summary["streaming_requests"]) == (34, 1)
    assert metrics["server"]["loaded_model"] == 'a"b'

    for answer in (
        server.get("/metrics?format=prometheus"),
        server.get("/metrics", {"Accept": "text/plain;version=0.0.4"}),
    ):
        lines = answer.data.decode().splitlines()
        assert answer.headers["Content-Type"].startswith("text/plain")
        assert all(
            re.fullmatch(r'# (HELP|TYPE) .+|treadle_\w+(\{\w+=".+"\})? [\d.e+-]+', line) for line in lines
        )
        assert "treadle_generated_tokens_total 103" in lines
        assert 'treadle_time_to_first_token_seconds_bucket{le="+Inf"} 34' in lines
        assert 'treadle_model_loaded{model="a\\"b"} 1' in lines


def test_the_disk_tier_survives_a_restart_and_keeps_tenants_apart(serve, tmp_path):
    prompt = list(range(5, 205))
    first = serve("--cache-dir", tmp_path)
    cold = first.complete(prompt)
    wait_until(lambda: first.get("/cache/stats").json["disk_writes"] > 0)
    second = serve("--cache-dir", tmp_path)
    assert cached(second.complete(prompt, headers={"X-Tenant-Id": "other"})) == 0
    warm = second.complete(prompt)
    assert cached(warm) == 199 and warm["choices"] == cold["choices"]
    assert second.get("/cache/stats").json["disk_hits"] == 1
