"""Times Treadle against GGUF engines on the CPU, and prints a Markdown table.

The first round tries every peer at each of its settings. The fastest then takes turns with Treadle, because a
machine's speed drifts, and a ratio is the median over the rounds of Treadle's rate divided by the peer's.
"""

import argparse
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import random_gguf


@dataclass(frozen=True)
class Work:
    title: str
    bits: int = 4
    prefill: int = 0  # If set, this is what is timed instead of decoding.
    depth: int = 0
    streams: int = 1


WORKS = {
    "decode-4": Work("Decode, 4-bit"),
    "decode-8": Work("Decode, 8-bit", bits=8),
    "decode-16": Work("Decode, bf16", bits=16),
    "deep": Work("Decode after 4,096 tokens, 4-bit", depth=4096),
    "batch": Work("Decode, 8 streams after 64 tokens, 4-bit", depth=64, streams=8),
    "prefill-4": Work("Prefill 512 tokens, 4-bit", prefill=512),
    "prefill-16": Work("Prefill 512 tokens, bf16", bits=16, prefill=512),
}


@dataclass(frozen=True)
class Setting:
    program: Path
    is_ik: bool  # ik_llama.cpp's programs take other flags than llama.cpp's.
    weights: str
    flash_attention: bool = True
    repack: bool = False

    def __str__(self) -> str:
        name = "ik_llama.cpp" if self.is_ik else "llama.cpp"
        return f"{name}, {self.weights}, `-fa {self.flash_attention:d}{' -rtr 1' * self.repack}`"


def absolute(path: str) -> Path:
    return Path(shutil.which(path) or path).absolute()


def run(*command: object, check: bool = True) -> subprocess.CompletedProcess[str]:
    words = [str(word) for word in command]
    try:
        # A peer leaves its log in the working folder.
        with tempfile.TemporaryDirectory() as scratch:
            result = subprocess.run(words, cwd=scratch, capture_output=True, text=True, check=False)
    except OSError as error:
        sys.exit(f"cannot run {words[0]}: {error.strerror}")
    if check and result.returncode != 0:
        sys.exit(f"{' '.join(words)} failed:\n{result.stderr[-2000:]}")
    return result


def settings_of(program: Path, work: Work) -> list[Setting]:
    """Which is fastest depends on the work and the processor."""
    is_ik = "--run-time-repack" in run(program, "--help", check=False).stdout
    common = {4: "Q4_0", 8: "Q8_0", 16: "BF16"}[work.bits]
    plain = Setting(program, is_ik, common, repack=is_ik)
    settings = [plain, replace(plain, flash_attention=False)]
    # Filling a long context takes most of the time, and its cost in decoding does not depend on the weights.
    if is_ik and work.depth < 1024:
        types = [common, "Q4_K", "IQ4_K"] if work.bits == 4 else [common]
        settings += [
            replace(plain, weights=name, repack=repack) for name in types for repack in (True, False)
        ]
    return list(dict.fromkeys(settings))


def model_file(options: argparse.Namespace, weights: str) -> Path:
    path: Path = options.models / f"{options.shape}-{weights}.gguf"
    if not path.exists():
        options.models.mkdir(parents=True, exist_ok=True)
        random_gguf.write(path, random_gguf.SHAPES[options.shape], random_gguf.TYPES[weights])
    return path


def time_treadle(options: argparse.Namespace, work: Work) -> tuple[float, float]:
    """Returns tokens a second, and the share of the measured bandwidth."""
    command = [options.treadle, "bench", "--json", "--device", "cpu", "--shape", options.shape]
    command += ["-n", options.repeats]
    command += ["--threads", options.threads, "-b", work.streams, "--depth", work.depth]
    command += ["-p", work.prefill, "-g", 0 if work.prefill else options.tokens]
    if work.bits < 16:
        command += ["-q", "--q-bits", work.bits]
    if options.kernels:
        command += ["--kernels", options.kernels]
    result = json.loads(run(*command).stdout)
    return result["prompt_tps" if work.prefill else "generation_tps"], result["bandwidth_share"]


def time_peer(options: argparse.Namespace, work: Work, setting: Setting) -> float:
    flags: list[Any] = ["-m", model_file(options, setting.weights), "-t", options.threads, "-ngl", 0]
    flags += ["-fa", int(setting.flash_attention)]
    if work.streams > 1:
        flags += ["-npp", work.depth, "-ntg", options.tokens, "-tb", options.threads]
        flags += ["-npl", ",".join([str(work.streams)] * options.repeats)]
        flags += ["-c", 2 * work.streams * (work.depth + options.tokens), *["-rtr"] * setting.repack]
        result = run(setting.program.with_name("llama-batched-bench"), *flags)
        # The eighth column of its table is the rate of decoding.
        rates = re.findall(r"^(?:\| *[\d.]+ ){7}\| *([\d.]+)", result.stdout + result.stderr, re.MULTILINE)
        return statistics.median(map(float, rates))
    flags += ["-r", options.repeats, "-o", "json", *["-rtr", 1] * setting.repack]
    if work.prefill:
        flags += ["-p", work.prefill, "-n", 0]
    elif work.depth and setting.is_ik:
        flags += ["-p", 0, "-n", 0, "-gp", f"{work.depth},{options.tokens}"]
    else:
        flags += ["-p", 0, "-n", options.tokens, *["-d", work.depth] * bool(work.depth)]
    output = run(setting.program, *flags).stdout
    return float(statistics.median(json.loads(output[output.index("[\n") :])[0]["samples_ts"]))


def compare(options: argparse.Namespace, work: Work) -> str:
    settings = [setting for program in options.peers for setting in settings_of(program, work)]
    rounds = []
    for _ in range(options.rounds):
        rates = {setting: time_peer(options, work, setting) for setting in settings}
        rate, share = time_treadle(options, work)
        for name, value in [*rates.items(), ("Treadle", rate)]:
            print(f"{work.title}: {name}: {value:.1f}", file=sys.stderr)
        settings = [max(rates, key=rates.__getitem__)]
        rounds.append((rate, rates[settings[0]], rate / rates[settings[0]], share))
    rate, best, ratio, share = (statistics.median(column) for column in zip(*rounds, strict=True))
    bandwidth = "" if work.prefill else f"{share:.0%}"
    return f"| {work.title} | {rate:.1f} | {best:.1f} | {ratio:.2f} | {bandwidth} | {settings[0]} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "peers",
        nargs="+",
        metavar="LLAMA_BENCH",
        type=absolute,
        help="a llama-bench of llama.cpp or ik_llama.cpp, with llama-batched-bench beside it",
    )
    parser.add_argument("--treadle", type=absolute, default="build/treadle")
    parser.add_argument("--kernels", help="Treadle's kernel set (default: the best)")
    parser.add_argument("--shape", choices=random_gguf.SHAPES, default="qwen3-0.6b")
    parser.add_argument("--work", nargs="+", choices=WORKS, default=list(WORKS))
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--repeats", type=int, default=3, help="timings in each run of an engine")
    parser.add_argument("--tokens", type=int, default=64, help="tokens to decode in each stream")
    parser.add_argument("--models", type=absolute, default="build/gguf", help="keeps the GGUF files")
    options = parser.parse_args()
    if min(options.threads, options.rounds, options.repeats, options.tokens) < 1:
        parser.error("--threads, --rounds, --repeats and --tokens must be positive")

    print("| Work | Treadle, tokens/s | Peer, tokens/s | Ratio | Share of bandwidth | Peer |")
    print("|---|---|---|---|---|---|")
    for name in options.work:
        print(compare(options, WORKS[name]), flush=True)


if __name__ == "__main__":
    main()
