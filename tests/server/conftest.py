from contextlib import ExitStack

import pytest

from serving import Server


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
