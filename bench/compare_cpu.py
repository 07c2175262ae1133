"""Times Treadle against GGUF engines on the CPU, and prints a Markdown table.

The engines run in turn, round after round, because a machine's speed drifts. A ratio is the median over the
rounds of Treadle's rate divided by that of the best peer at its best setting in the same round.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from dataclasses import dataclass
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

# Which is faster depends on the work and the processor.
PEER_SETTINGS = [["-fa", "1"], ["-fa", "0"]]


def output_of(*command: object) -> str:
    words = [str(word) for word in command]
    result = subprocess.run(words, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        sys.exit(f"{' '.join(words)} failed:\n{result.stderr[-2000:]}")
    return result.stdout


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
    result = json.loads(output_of(*command))
    return result["prompt_tps" if work.prefill else "generation_tps"], result["bandwidth_share"]


def time_peer(options: argparse.Namespace, work: Work, peer: list[str], model: Path) -> float:
    program, *settings = peer
    common: list[Any] = ["-m", model, "-t", options.threads, "-ngl", 0, *settings]
    if work.streams > 1:
        batch = ["-npp", work.depth, "-ntg", options.tokens, "-tb", options.threads]
        batch += ["-npl", ",".join([str(work.streams)] * options.repeats), "--output-format", "jsonl"]
        batch += ["-c", 2 * work.streams * (work.depth + options.tokens)]
        lines = output_of(Path(program).with_name("llama-batched-bench"), *common, *batch).splitlines()
        rates = [json.loads(line)["speed_tg"] for line in lines if line.startswith("{")]
    else:
        single = ["-p", work.prefill, "-n", 0 if work.prefill else options.tokens, "-r", options.repeats]
        if work.depth:
            single += ["-d", work.depth]
        rates = json.loads(output_of(program, *common, *single, "-o", "json"))[0]["samples_ts"]
    return float(statistics.median(rates))


def compare(options: argparse.Namespace, work: Work) -> str:
    model = options.models / f"{options.shape}-{work.bits}.gguf"
    if not model.exists():
        options.models.mkdir(parents=True, exist_ok=True)
        random_gguf.write(model, random_gguf.SHAPES[options.shape], work.bits)
    peers = [peer.split() + setting for peer in options.peers for setting in PEER_SETTINGS]
    rounds = []
    for _ in range(options.rounds):
        rate, share = time_treadle(options, work)
        best = max(time_peer(options, work, peer, model) for peer in peers)
        rounds.append((rate, best, rate / best, share))
    rate, best, ratio, share = (statistics.median(column) for column in zip(*rounds, strict=True))
    bandwidth = "" if work.prefill else f"{share:.0%}"
    return f"| {work.title} | {rate:.1f} | {best:.1f} | {ratio:.2f} | {bandwidth} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "peers",
        nargs="+",
        metavar="LLAMA_BENCH",
        help="a llama-bench with llama-batched-bench beside it, and any flags that both take, as one word",
    )
    parser.add_argument("--treadle", default="build/treadle")
    parser.add_argument("--kernels", help="Treadle's kernel set (default: the best)")
    parser.add_argument("--shape", choices=random_gguf.SHAPES, default="qwen3-0.6b")
    parser.add_argument("--work", nargs="+", choices=WORKS, default=list(WORKS))
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--repeats", type=int, default=3, help="timings in each run of an engine")
    parser.add_argument("--tokens", type=int, default=64, help="tokens to decode in each stream")
    parser.add_argument("--models", type=Path, default=Path("build/gguf"), help="keeps the GGUF files")
    options = parser.parse_args()
    if min(options.threads, options.rounds, options.repeats, options.tokens) < 1:
        parser.error("--threads, --rounds, --repeats and --tokens must be positive")

    print("| Work | Treadle, tokens/s | Peer, tokens/s | Ratio | Share of bandwidth |")
    print("|---|---|---|---|---|")
    for name in options.work:
        print(compare(options, WORKS[name]), flush=True)


if __name__ == "__main__":
    main()
