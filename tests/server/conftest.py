from contextlib import ExitStack

import pytest

from serving import Server
from tool_model import tool_model_flags


@pytest.fixture
def serve(treadle, goldens):
    """Starts a server for one test, by default on a tiny model with a context of 2,048 tokens."""
    with ExitStack() as servers:

        def start(*flags, model=goldens / "llama", **options):
            models = ["--model", model] if model else []
            return servers.enter_context(Server(treadle, *models, "--threads", 1, *flags, **options))

        yield start


@pytest.fixture(scope="session")
def tiny(treadle, goldens):
    with Server(treadle, "--model", goldens / "llama", "--threads", 1) as server:
        yield server


@pytest.fixture(scope="session")
def caller(treadle, tmp_path_factory):
    """Serves the model that tool_model.py describes."""
    with Server(treadle, *tool_model_flags(tmp_path_factory.mktemp("caller")), "--threads", 1) as server:
        yield server


@pytest.fixture
def serve_caller(serve, tmp_path):
    def start(*flags, env=None, **script):
        return serve(*tool_model_flags(tmp_path, **script), *flags, model=None, env=env)

    return start
