"""SIGKILL, or a disk that fills, at one write after another of each command that writes files.

TREADLE_FAULT_PLACES sets how many of a command's writes are tried, besides its last few.
"""

import fcntl
import os
import shutil
import signal

import pytest

from mock_hub import mock_hub
from model_files import TEXT
from sounds import SPEECH_MODEL

PLACES = int(os.environ.get("TREADLE_FAULT_PLACES", 6))
SAMPLED = ("--temp", 2, "--seed", 5, "--ignore-eos", "-m", 8, "--threads", 1, "--verbose", "false")


def contents(path):
    """Of a file or a folder; None if there is none."""
    if path.is_dir():
        return {child.name: contents(child) for child in path.iterdir()}
    return path.read_bytes() if path.exists() else None


@pytest.fixture
def work(tmp_path):
    return tmp_path / "work"


@pytest.fixture(params=["KILL_AT_WRITE", "FULL_AT_WRITE"])
def faults(request, cli, treadle, work):
    """Runs a command with a fault at each place in turn, in an emptied `work`, and yields the results."""

    def run(command, env, prepare, **variables):
        shutil.rmtree(work, ignore_errors=True)
        work.mkdir()
        prepare()
        preload = {"LD_PRELOAD": str(treadle.parent / "libdisk_faults.so")}
        return cli.run(*command, env=env | preload | variables)

    def sweep(*command, env=os.environ, prepare=lambda: None):
        writes = int(run(command, env, prepare, COUNT_WRITES="1").stderr.split()[-1])
        assert writes > 1
        places = {*range(1, writes, -(-writes // PLACES)), *range(max(1, writes - 3), writes + 1)}
        struck = 0
        for place in sorted(places):
            result = run(command, env, prepare, **{request.param: str(place)})
            is_full = "no space" in result.stderr.lower() or "is full" in result.stderr
            assert result.returncode in (0, -signal.SIGKILL) or (result.returncode, is_full) == (1, True)
            struck += is_full or result.returncode != 0
            yield result
        assert struck > 0

    return sweep


def test_a_download(cli, faults, goldens, work):
    expected = cli.output("generate", "--model", goldens / "qwen2", *SAMPLED)
    command = ("generate", "--model", "owner/name", *SAMPLED)
    with mock_hub(goldens / "qwen2") as hub:
        env = hub.environment(work)
        for _ in faults(*command, env=env):
            offline = cli.run(*command, env=env | {"HF_HUB_OFFLINE": "1"})
            assert offline.stdout == expected or "neither a folder nor complete" in offline.stderr
            for link in work.glob("hub/*/snapshots/*/*"):
                assert contents(link) == contents(hub.folder / link.name)
            assert cli.output(*command, env=env) == expected
            assert not list(work.glob("**/*.incomplete"))


def test_a_conversion(cli, faults, llama, work, tmp_path):
    flags = ("-q", "--max-shard-size", "50kB")
    whole = contents(cli.convert(llama, tmp_path / "whole", *flags))
    for result in faults("convert", "--hf-path", llama, "--mlx-path", work / "out", *flags):
        assert result.returncode != 1 or contents(work) == {}
        for folder in work.iterdir():
            assert contents(folder) == whole or "config.json" in cli.error("info", "--model", folder)
        if result.returncode != 0:
            cli.convert(llama, work / "out", *flags)
        assert contents(work) == {"out": whole}, "the next run clears away what is left"


def test_a_conversion_spares_one_that_is_running_and_other_folders(cli, llama, tmp_path):
    names = ["out.partial-0123abcd", "out.partial-notes", "other.partial-0123abcd"]
    for name in names:
        (tmp_path / name).mkdir()
    running = os.open(tmp_path / names[0], os.O_RDONLY)
    fcntl.flock(running, fcntl.LOCK_EX)
    cli.convert(llama, tmp_path / "out")
    os.close(running)
    assert contents(tmp_path).keys() == {"out", *names}


@pytest.mark.parametrize("kind", ["cache-prompt", "speak"])
def test_a_file_is_the_old_one_or_the_new_one(cli, faults, llama, work, tmp_path, kind):
    command = {
        "cache-prompt": ("cache-prompt", "--model", llama, "-p", TEXT, "--prompt-cache-file"),
        "speak": ("speak", "--model", SPEECH_MODEL, "--text", "Hello.", "--seed", 1, "-m", 3, "-o"),
    }[kind]
    cli.output(*command, tmp_path / "whole.wav")
    target = work / "out.wav"
    for result in faults(*command, target, prepare=lambda: target.write_bytes(b"old")):
        assert contents(target) == (contents(tmp_path / "whole.wav") if result.returncode == 0 else b"old")
        assert result.returncode != 1 or contents(work).keys() == {target.name}


@pytest.mark.parametrize("name", ["llama", "qwen3_5"])
def test_the_disk_cache(cli, faults, goldens, work, name):
    command = ("generate", "--model", goldens / name, "-p", TEXT[:300], *SAMPLED)
    expected = cli.output(*command)
    for result in faults(*command, "--cache-dir", work):
        assert result.returncode == -signal.SIGKILL or (result.returncode, result.stdout) == (0, expected)
        after = cli.run(*command, "--cache-dir", work)
        assert (after.stdout, after.stderr) == (expected, ""), "not even a damaged file is left"
