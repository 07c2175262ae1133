"""The GIL, Ctrl-C, and every way of leaving a request behind."""

import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import treadle
from treadle import generate, load, stream_generate

ENDLESS = {"prompt": "The loom", "max_tokens": -1, "ignore_eos": True}
PRELUDE = f"""
import os, sys, threading, treadle
model, tokenizer = treadle.load(sys.argv[1], device="cpu", threads=1, max_kv_size=64)
endless = dict(model=model, tokenizer=tokenizer, **{ENDLESS})
unchanged = [lambda tokens, logits: logits]
"""


@pytest.fixture
def tireless(folder):
    return load(folder, device="cpu", threads=1, max_kv_size=64)


@pytest.fixture
def start(python_with_package, folder):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    started = []

    def process_of(script):
        started.append(subprocess.Popen([python_with_package, "-c", PRELUDE + script, folder], **pipes))
        return started[-1]

    yield process_of
    # After a failure it would generate, and grow, for ever.
    for process in started:
        process.kill()
        process.wait()


def test_threads_share_a_model(loaded):
    prompts = [f"Thread {number}" for number in range(6)]
    with ThreadPoolExecutor(6) as pool:
        together = list(pool.map(lambda prompt: generate(*loaded, prompt, max_tokens=30), prompts))
    assert together == [generate(*loaded, prompt, max_tokens=30) for prompt in prompts]


def test_another_thread_runs_during_a_request_and_may_close_the_model(tireless):
    model, _ = tireless
    started = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(
            generate, *tireless, **ENDLESS, logits_processors=[lambda _, x: started.set() or x]
        )
        assert started.wait(60)
        model.close()
        with pytest.raises(treadle.Error, match="closed"):
            waiting.result()
    with pytest.raises(ValueError, match="the model is closed"):
        generate(*tireless, "a")


def test_dropping_a_generator_cancels_its_request(tireless):
    model, _ = tireless
    next(stream_generate(*tireless, **ENDLESS))
    model.clear_cache()  # Waits for the step.
    assert model.stats().running == 0


def test_a_processor_may_decode_but_not_generate(loaded):
    seen = []
    generate(
        *loaded,
        "ab",
        max_tokens=1,
        logits_processors=[lambda ids, x: seen.append(loaded[1].decode(ids)) or x],
    )
    assert seen == ["ab"]
    with pytest.raises(ValueError, match="a callback cannot start a request"):
        generate(*loaded, "a", logits_processors=[lambda *_: generate(*loaded, "b")])


def test_a_processor_may_drop_another_request(tireless):
    others = [stream_generate(*tireless, **ENDLESS, logits_processors=[lambda _, logits: logits])]
    next(others[0])
    generate(*tireless, "a", max_tokens=3, logits_processors=[lambda _, logits: others.clear() or logits])
    assert not others


@pytest.mark.parametrize(
    "call",
    [
        "treadle.generate(**endless)",
        "treadle.batch_generate(model, tokenizer, ['a'] * 3, None, -1, ignore_eos=True)",
    ],
)
def test_ctrl_c_stops_a_request_and_the_model_goes_on(start, call):
    # A shell's background job inherits an ignored SIGINT, and then Python installs no handler.
    process = start(f"""
import signal; signal.signal(signal.SIGINT, signal.default_int_handler)
def report():
    while model.stats().generated_tokens == 0: pass
    print(flush=True)
threading.Thread(target=report).start()
try:
    {call}
except KeyboardInterrupt:
    print(len(list(treadle.stream_generate(model, tokenizer, [5], 2))), model.stats().waiting)
""")
    process.stdout.readline()
    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=60) == ("2 0\n", "")


@pytest.mark.parametrize(
    "script",
    [
        "left = treadle.stream_generate(**endless, logits_processors=unchanged); next(left)",
        "threading.Thread(target=treadle.generate, kwargs=endless, daemon=True).start()\n"
        "while model.stats().generated_tokens == 0: pass",
        "assert not {'torch', 'transformers'} & set(sys.modules)",
        "if os.fork() == 0:\n"
        "    try: treadle.generate(**endless)\n"
        "    except ValueError as error: sys.exit('fork' not in str(error))\n"
        "assert os.wait()[1] == 0",
    ],
    ids=["an open stream", "a daemon thread", "no heavy imports", "a fork"],
)
def test_the_interpreter_exits_cleanly(start, script):
    process = start("import warnings; warnings.simplefilter('ignore', DeprecationWarning)\n" + script)
    assert (process.communicate(timeout=60), process.returncode) == (("", ""), 0)
