"""Treadle's logits for a fixed run of tokens, and how far they are from an oracle's."""

import json
import subprocess

import numpy as np

from random_checkpoint.golden import random_tokens

TOKENS = random_tokens(320, seed=5)[:70]
REFERENCE_BOUND = 1e-4
TUNED_BOUND = 2e-2


def treadle_logits(treadle, model, adapter="", device="reference"):
    command = [treadle.parent / "logits_driver", model, device, adapter, *map(str, TOKENS)]
    result = subprocess.run(command, capture_output=True)
    assert (result.returncode, result.stderr.decode()) == (0, "")
    return np.frombuffer(result.stdout, np.float32).reshape(len(TOKENS), -1)


def distance(found, expected):
    """The worst row's relative L2 error."""
    return (np.linalg.norm(found - expected, axis=-1) / np.linalg.norm(expected, axis=-1)).max()


def update_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
