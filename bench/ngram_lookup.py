#!/usr/bin/env python3
"""Times n-gram lookup against plain decoding, on a copy-and-edit task and on unpredictable text."""

import argparse
import re
import statistics
import subprocess
from dataclasses import dataclass

CODE = """def load_orders(path):
    orders = []
    with open(path) as file:
        for line in file:
            name, count, price = line.strip().split(",")
            orders.append({"name": name, "count": int(count), "price": float(price)})
    return orders


def total_price(orders, discount=0.0):
    total = 0.0
    for order in orders:
        total += order["count"] * order["price"]
    return round(total * (1 - discount), 2)


def largest_order(orders):
    if not orders:
        raise ValueError("there are no orders")
    return max(orders, key=lambda order: order["count"] * order["price"])
"""
EDIT = f"```python\n{CODE}```\n\nRewrite this code with the function total_price renamed to order_total."
TASKS = {
    "copy and edit": ["--prompt", EDIT, "--prefill-response", "```python\n", "--temp", "0"],
    "unpredictable": ["--prompt", "Write a strange story.", "--temp", "1.2", "--seed", "1", "--ignore-eos"],
}


@dataclass(frozen=True)
class Run:
    text: str
    rate: float
    drafts: str


def generate(command: list[str]) -> Run:
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    text, _, figures = output.rpartition("==========\n")
    rate = re.findall(r"Generation: \d+ tokens, ([\d.]+)", figures)[0]
    return Run(text, float(rate), figures.partition("Drafts: ")[2].strip())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to 'treadle generate'.")
    parser.add_argument("--treadle", default="build/treadle")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--trials", type=int, default=3)
    arguments, flags = parser.parse_known_args()

    for name, task in TASKS.items():
        command = [arguments.treadle, "generate", "--model", arguments.model, "-m", "180", *task, *flags]
        # In turn, so that a change in the machine's speed touches both alike.
        pairs = [
            (generate(command), generate([*command, "--draft-kind", "ngram"]))
            for _ in range(arguments.trials)
        ]
        if any(plain.text != drafted.text for plain, drafted in pairs):
            raise SystemExit(f"{name}: the texts differ; on CUDA, pass --deterministic")
        before, after = (statistics.median(run.rate for run in runs) for runs in zip(*pairs, strict=True))
        print(
            f"{name}: {before:.1f} -> {after:.1f} tokens/s, {after / before:.2f} times; {pairs[-1][1].drafts}"
        )


if __name__ == "__main__":
    main()
