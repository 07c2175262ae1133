"""A drafter changes a reply's timings and nothing else."""

import pytest

from serving import CHAT, COMPLETIONS, user, wait_until
from tool_model import CHAT_TOOL, SCHEMA

COUNTS = ("draft_rounds", "draft_n", "draft_n_accepted")
COLOURS = {"type": "array", "items": {"enum": ["red", "green"]}, "minItems": 6, "maxItems": 9}


def schema_format(schema):
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}


def compare(plain, drafting, requests):
    """Returns the rounds, drafts and accepted drafts of all requests together."""
    totals = dict.fromkeys(COUNTS, 0)
    for path, body in requests:
        expected, actual = (server.ok(path, seed=5, **body) for server in (plain, drafting))
        assert actual["choices"] == expected["choices"], body
        assert actual["usage"]["completion_tokens"] == expected["usage"]["completion_tokens"]
        assert [expected["timings"][key] for key in COUNTS] == [0, 0, 0]
        totals = {key: total + actual["timings"][key] for key, total in totals.items()}
    return tuple(totals.values())


@pytest.mark.parametrize("kind", ["ngram", "model", "eagle3", "dflash"])
def test_replies_equal_the_plain_ones(tiny, serve, goldens, drafters, kind):
    folders = {
        "model": goldens / "llama",
        "eagle3": drafters / "llama-eagle3",
        "dflash": drafters / "llama-dflash_causal",
    }
    flags = ("--draft-model", folders[kind]) if kind in folders else ("--draft-kind", kind)
    drafting = serve(*flags, "--num-draft-tokens", 4)
    text = {"prompt": "red green " * 20, "max_tokens": 60, "ignore_eos": True, "logprobs": 3}
    stop = tiny.ok(COMPLETIONS, **text, temperature=1, seed=5)["choices"][0]["text"][25:28]
    chat = {"messages": user('["red","green","red"]'), "max_tokens": 80, "logprobs": True}
    requests = [
        (COMPLETIONS, text | {"temperature": 0}),
        (
            COMPLETIONS,
            text | {"temperature": 0.7, "n": 3, "frequency_penalty": 0.3, "repetition_penalty": 1.2},
        ),
        (COMPLETIONS, text | {"temperature": 1, "stop": stop}),
        (CHAT, chat | {"temperature": 1, "response_format": schema_format(COLOURS)}),
    ]
    rounds, drafted, accepted = compare(tiny, drafting, requests)
    assert 0 < rounds <= drafted and accepted < drafted
    assert accepted > 0 or kind in ("eagle3", "dflash")

    summary = drafting.get("/metrics").json["summary"]
    assert [summary[f"{key}_total"] for key in COUNTS] == [rounds, drafted, accepted]
    wanted = {
        f'treadle_draft_{name}_total{{model="{goldens / "llama"}"}} {value}'
        for name, value in {"rounds": rounds, "tokens": drafted, "tokens_accepted": accepted}.items()
    }
    # A model's own counts are published when its step ends, which can be just after the reply.
    wait_until(
        lambda: wanted <= set(drafting.get("/metrics", {"Accept": "text/plain"}).data.decode().splitlines())
    )


def test_tool_calls_and_thinking_budgets_equal_the_plain_ones(caller, serve_caller, tmp_path):
    drafting = serve_caller("--draft-model", tmp_path, "--num-draft-tokens", 5)
    ask = {"messages": user("Warm?"), "tools": [CHAT_TOOL], "max_tokens": 60}
    changes = [
        {},
        {"tool_choice": "required"},
        {"parallel_tool_calls": False},
        {"thinking_budget": 1},
        {"stop": "ecking"},
        {"tools": [], "response_format": schema_format(SCHEMA)},
    ]
    _, drafted, accepted = compare(caller, drafting, [(CHAT, ask | change) for change in changes])
    assert 0 < accepted < drafted


def test_a_stream_ends_with_the_counts(serve, goldens):
    server = serve("--draft-model", goldens / "llama", "--num-draft-tokens", 3)
    answer = server.post(COMPLETIONS, prompt="The", max_tokens=9, temperature=0, ignore_eos=True, stream=True)
    timings = answer.chunks[-1]["timings"]
    assert timings["draft_n"] == timings["draft_n_accepted"] > timings["draft_rounds"] > 0


def test_the_drafter_serves_those_of_several_models_that_it_fits(serve, goldens, drafters):
    models = [
        word for name in ("llama", "qwen3_5_moe") for word in ("--model", goldens / name, "--alias", name)
    ]
    server = serve(
        *models, "--draft-model", drafters / "qwen3_5_moe-mtp_split", "--num-draft-tokens", 2, model=None
    )
    assert server.complete(model="llama")["timings"]["draft_n"] == 0
    assert server.complete(model="qwen3_5_moe")["timings"]["draft_n"] > 0
    assert server.log.count("runs without the drafter") == 1
