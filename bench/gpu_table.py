#!/usr/bin/env python3
"""Prints Treadle's speed on the GPU as Markdown tables, from runs of `treadle bench` on random weights."""

import argparse
import json
import subprocess
import time
from pathlib import Path
from typing import Any

DENSE = "--shape qwen3-8b"
FOUR_BIT = f"{DENSE} -q --q-bits 4"
MOE = "--shape qwen3-30b-a3b -q --q-bits 4"
HYBRID = "--shape qwen3.5-35b-a3b -q --q-bits 4"
GEMMA = "--shape gemma4-26b-a4b -q --q-bits 4"
SMALL_GEMMA = "--shape gemma4-e4b -q --q-bits 4"
DECODE = "-p 0 -g 128"
PREFILL = "-p 2048 -g 1"

CASES = {
    "Decode, 8B 4-bit": f"{FOUR_BIT} {DECODE}",
    "Decode, 8B bf16": f"{DENSE} {DECODE}",
    "Decode, 30B-A3B 4-bit": f"{MOE} {DECODE}",
    "Decode, 0.6B bf16": f"--shape qwen3-0.6b {DECODE}",
    "Decode after 16,384 tokens, 8B 4-bit": f"{FOUR_BIT} {DECODE} --depth 16384",
    "32 streams after 512 tokens, 8B 4-bit": f"{FOUR_BIT} {DECODE} -b 32 --depth 512",
    "32 streams after 512 tokens, 30B-A3B 4-bit": f"{MOE} {DECODE} -b 32 --depth 512",
    "Prefill 2,048 tokens, 8B bf16": f"{DENSE} {PREFILL}",
    "Prefill, 8B 4-bit": f"{FOUR_BIT} {PREFILL}",
    "Prefill, 30B-A3B 4-bit": f"{MOE} {PREFILL}",
    "Decode, Qwen3.5 35B-A3B 4-bit": f"{HYBRID} {DECODE}",
    "Prefill, Qwen3.5 35B-A3B 4-bit": f"{HYBRID} {PREFILL}",
    "Decode, Gemma 4 26B-A4B 4-bit": f"{GEMMA} {DECODE}",
    "Decode, Gemma 4 E4B 4-bit": f"{SMALL_GEMMA} {DECODE}",
    "Prefill, Gemma 4 E4B 4-bit": f"{SMALL_GEMMA} {PREFILL}",
    "8 streams, 8B 4-bit": f"{FOUR_BIT} {DECODE} -b 8",
    "16 streams, 8B 4-bit": f"{FOUR_BIT} {DECODE} -b 16",
    "Decode with top-k and top-p": f"{FOUR_BIT} {DECODE} --temp 0.7 --top-k 40 --top-p 0.9",
    "Decode with top-p alone": f"{FOUR_BIT} {DECODE} --temp 0.7 --top-p 0.9",
    "Decode with a penalty": f"{FOUR_BIT} {DECODE} --repetition-penalty 1.1",
    "Decode after 4,096 tokens, 16-bit KV": f"{FOUR_BIT} {DECODE} --depth 4096",
    "Decode after 4,096 tokens, 8-bit KV": f"{FOUR_BIT} {DECODE} --depth 4096 --kv-bits 8",
    "Decode, deterministic": f"{FOUR_BIT} {DECODE} --deterministic",
    "Prefill, deterministic": f"{FOUR_BIT} {PREFILL} --deterministic",
    "Decode, deterministic, 30B-A3B": f"{MOE} {DECODE} --deterministic",
    "Prefill, deterministic, 30B-A3B": f"{MOE} {PREFILL} --deterministic",
    "Decode, deterministic, Qwen3.5 35B-A3B": f"{HYBRID} {DECODE} --deterministic",
    "Decode, sm80 kernels": f"{FOUR_BIT} {DECODE} --kernels sm80",
    "Prefill, sm80 kernels": f"{FOUR_BIT} {PREFILL} --kernels sm80",
    **{f"Decode, 8B {bits}-bit": f"{DENSE} -q --q-bits {bits} {DECODE}" for bits in (2, 3, 5, 6, 8)},
    **{f"Decode, 8B {mode}": f"{DENSE} -q --q-mode {mode} {DECODE}" for mode in ("mxfp4", "nvfp4", "mxfp8")},
}

DFLASH = f"{FOUR_BIT} --draft-kind dflash --draft-block-size 8"
ROUNDS = {"DFlash in 4 bits": DFLASH, "DFlash in bf16": f"{DFLASH} --draft-q-bits 16"}

ADAPTING = {
    "DFlash, one stream": f"{FOUR_BIT} --draft-kind dflash -g 256",
    "DFlash, 32 streams": f"{FOUR_BIT} --draft-kind dflash -b 32 -p 64",
}
DIFFUSION = {
    "LLaDA2-mini, one request": "--shape llada2-mini -q -g 64",
    "LLaDA2-mini, 8 requests": "--shape llada2-mini -q -g 64 -b 8",
}
SPEECH = {"Drama 3, one stream": "--shape drama-3 -q", "Drama 3, 64 streams": "--shape drama-3 -q -b 64"}


def output_of(command: list[str]) -> bytes:
    run = subprocess.run(command, stdout=subprocess.PIPE, check=False)
    if run.returncode != 0:
        raise SystemExit(f"this failed: {' '.join(command)}")
    return run.stdout


def time_first_token(program: Path, model: Path) -> float:
    """The whole life of a process that generates one token, after a run that fills the page cache."""
    command = [str(program), "generate", "--device", "cuda", "--model", str(model)]
    command += ["--prompt", "Hello", "--max-tokens", "1"]
    output_of(command)
    start = time.perf_counter()
    output_of(command)
    return time.perf_counter() - start


def run_bench(program: Path, flags: str, verify: bool) -> Any:
    command = [str(program), "bench", "--device", "cuda", "--json", *flags.split()]
    return json.loads(output_of(command + ["--verify"] * verify))


def speed_cells(result: Any) -> str:
    if result["prompt_tokens"] > 0:
        return f"{result['prompt_tps']:,.0f} | |"
    rate, bandwidth = result["generation_tps"], result["generation_gb_per_s"]
    return f"{rate:,.0f} | {bandwidth:,.0f} | {result['bandwidth_share']:.0%}"


def round_cells(result: Any) -> str:
    drafts = result["drafts"]
    return (
        f"{drafts['round_cost']:.2f} | {drafts['break_even_accepted']:.2f} ({drafts['break_even_share']:.0%})"
    )


def adapting_cells(result: Any) -> str:
    return f"{result['generation_tps']:,.0f} | {result['drafts']['plain_generation_tps']:,.0f}"


def diffusion_cells(result: Any) -> str:
    step = result["denoising_step_ms"]
    return f"{result['generation_tps']:,.0f} | {step:.2f} | {step / result['plain_pass_ms']:.2f}"


def speech_cells(result: Any) -> str:
    return f"{result['frames_per_s']:,.0f} | {result['first_audio_ms']:.0f}"


TABLES = (
    ("Work | Tokens/s | GB/s | Share of the measured bandwidth", CASES, speed_cells),
    ("Drafter | A round, in plain steps | Accepted drafts to break even", ROUNDS, round_cells),
    ("Adapting drafter | Tokens/s | Without it", ADAPTING, adapting_cells),
    ("Work | Tokens/s | A step, ms | In plain passes", DIFFUSION, diffusion_cells),
    ("Work | Frames/s | First audio, ms", SPEECH, speech_cells),
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default=Path(__file__).parent.parent / "build" / "treadle")
    parser.add_argument("--only", default="", metavar="TEXT", help="the rows whose names contain this")
    parser.add_argument("--verify", action="store_true", help="check the timed kernels too")
    parser.add_argument("--model", type=Path, metavar="DIR", help="also time this checkpoint's first token")
    arguments = parser.parse_args()
    if not any(arguments.only in name for _, rows, _ in TABLES for name in rows):
        parser.error(f"no row's name contains '{arguments.only}'")
    if not arguments.program.is_file():
        parser.error(f"{arguments.program} is missing; build with -DTREADLE_CUDA=ON")

    for heading, rows, cells in TABLES:
        if names := [name for name in rows if arguments.only in name]:
            print(f"| {heading} |", "|---" * (heading.count("|") + 1) + "|", sep="\n")
            for name in names:
                result = run_bench(arguments.program, rows[name], arguments.verify)
                print(f"| {name} | {cells(result)} |", flush=True)
            print()
    if arguments.model:
        print(f"First token: {time_first_token(arguments.program, arguments.model):.2f} s")


if __name__ == "__main__":
    main()
