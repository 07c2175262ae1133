"""Adapters that requests choose by name."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from model_files import TEXT, write_adapter
from serving import COMPLETIONS


@pytest.fixture
def adapters(tmp_path):
    return [write_adapter(tmp_path / name, seed) for seed, name in enumerate(("warp", "weft"))]


@pytest.fixture
def server(serve, adapters):
    return serve(
        "--alias", "base", "--adapter-path", f"one={adapters[0]}", "--adapter-path", f"{adapters[1]}/"
    )


def test_they_are_listed_and_chosen_by_either_field(server, tiny):
    listed = [(model["id"], model.get("parent")) for model in server.get("/v1/models").json["data"]]
    assert listed == [("base", None), ("one", "base"), ("weft", "base")]
    texts = [server.text(model=name) for name in ("base", "one", "weft")]
    assert len(set(texts)) == 3 and texts[0] == server.text() == tiny.text()
    assert [server.text(model="base", adapter=name) for name in ("", "one", "weft")] == texts
    assert server.complete(model="one")["model"] == "one"


def test_they_share_batches_but_not_prefixes(server):
    names = ["base", "one", "weft"]
    alone = [server.complete(TEXT, model=name) for name in names]
    assert [one["usage"]["prompt_tokens_details"]["cached_tokens"] for one in alone] == [0, 0, 0]
    with ThreadPoolExecutor(9) as pool:
        together = list(pool.map(lambda name: server.text(TEXT, model=name), names * 3))
    assert together == [one["choices"][0]["text"] for one in alone] * 3


def test_a_request_names_no_path_and_nothing_unknown(server, adapters):
    for field in ("adapter", "adapters", "adapter_path"):
        assert server.post(COMPLETIONS, prompt="a", **{field: str(adapters[0])}).error(400)["param"] == field
    assert server.post(COMPLETIONS, prompt="a", model="one", adapter="weft").error(400)["param"] == "adapter"
    assert server.post(COMPLETIONS, prompt="a", model="two").error(404)["code"] == "model_not_found"


def test_a_lone_adapter_without_a_name_is_the_default(serve, adapters, tiny):
    server = serve("--adapter-path", adapters[0])
    assert server.get("/health").json["loaded_adapter"] == "warp"
    assert server.text() == server.text(model="warp") != server.text(adapter="") == tiny.text()


def test_a_name_is_not_given_twice(cli, goldens, adapters):
    flags = ("--adapter-path", f"same={adapters[0]}", "--adapter-path", f"same={adapters[1]}")
    assert "given twice" in cli.error("serve", "--model", goldens / "llama", "--port", 0, *flags)
