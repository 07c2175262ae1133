"""Waiting for the engine, and being called by it."""

import threading
from collections.abc import Callable, Generator
from concurrent.futures import Future
from contextlib import closing
from typing import Any, TypeVar

from . import _native
from .errors import UnavailableError

Result = TypeVar("Result")


def interruptibly(work: Callable[[], Result]) -> Result:
    """For work that cannot be cancelled: after Ctrl-C it goes on in the background, to be dropped."""
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future.result()


class Callbacks:
    """Carries an exception from the engine's thread to the thread that reads the events."""

    def __init__(self) -> None:
        self.failure: BaseException | None = None

    def guard(self, function: Callable[..., object]) -> Callable[..., bool]:
        def guarded(*arguments: object) -> bool:
            if self.failure is None:
                try:
                    function(*arguments)
                except BaseException as error:
                    self.failure = error
            return self.failure is None

        return guarded

    def read(self, stream: _native.Stream | _native.SpeechStream) -> Generator[dict[str, Any], None, None]:
        """Yields the events, and raises the first failure. Closing the generator cancels what is left."""
        with closing(stream):
            while events := stream.take():
                for event in events:
                    if event["error"]:
                        raise self.failure or event["error"]
                    if event["finish"] == "cancelled":
                        raise UnavailableError("the model was closed")
                    yield event
