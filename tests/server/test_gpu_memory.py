"""A server on the GPU, whose memory another program takes after the model has loaded."""

import ctypes
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from serving import COMPLETIONS

MIB = 1 << 20
TOKEN_BYTES = 1024  # In the cache of the golden qwen3.


@pytest.fixture
def driver():
    try:
        library = ctypes.CDLL("libcuda.so.1")
    except OSError:
        pytest.skip("there is no NVIDIA driver")
    context = ctypes.c_void_p()
    if library.cuInit(0) != 0 or library.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) != 0:
        pytest.skip("there is no GPU")
    assert library.cuCtxSetCurrent(context) == 0
    yield library
    library.cuDevicePrimaryCtxRelease_v2(0)


@pytest.fixture
def server(driver, serve, goldens, treadle):
    if not (treadle.parent / "libtreadle_cuda.so").exists():
        pytest.skip("the CUDA module is not built")
    return serve("--device", "cuda", "--context-size", 1_000_000, model=goldens / "qwen3")


@contextmanager
def memory_taken(driver, leaving):
    def take(size):
        address = ctypes.c_uint64()
        return address if driver.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(size)) == 0 else None

    spared = take(leaving) if leaving else None
    taken = []
    for size in (4096 * MIB, 64 * MIB, 2 * MIB):
        while address := take(size):
            taken.append(address)
    if spared:
        driver.cuMemFree_v2(spared)
    try:
        yield
    finally:
        for address in taken:
            driver.cuMemFree_v2(address)


def ask(server, cache_bytes, first_token=5):
    prompt = [first_token] + [5 + index % 300 for index in range(cache_bytes // TOKEN_BYTES)]
    return server.post(COMPLETIONS, prompt=prompt, max_tokens=20, ignore_eos=True)


def test_requests_wait_for_what_is_left(driver, server):
    with memory_taken(driver, leaving=256 * MIB), ThreadPoolExecutor(8) as clients:
        answers = list(clients.map(lambda token: ask(server, 48 * MIB, token), range(5, 13)))
    assert [answer.json["usage"]["completion_tokens"] for answer in answers] == [20] * 8


@pytest.mark.parametrize("leaving", [0, 256 * MIB])
def test_what_cannot_fit_fails_clearly_and_works_later(driver, server, leaving):
    with memory_taken(driver, leaving):
        error = ask(server, 300 * MIB).error(503)
        assert "out of" in error["message"] and "raise the memory limit" not in error["message"]
        assert server.get("/health").json["status"] == "ok"
    assert ask(server, 300 * MIB).status == 200
