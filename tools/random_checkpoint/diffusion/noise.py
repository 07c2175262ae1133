"""Treadle's random numbers, so that an oracle's loop can be given the same ones."""

from collections.abc import Iterable

import numpy as np

from ..golden import Logits, Tokens

SEED = 7
TOKEN_STREAM, STEP_STREAM, NOISE_STREAM = 0, 2, 2
WORD = 2**32


def philox(seed: int, position: int, stream: int) -> int:
    """As in src/core/philox.h."""
    words = (position, stream, 0, 0)
    high_key, low_key = divmod(seed, WORD)
    for _ in range(10):
        first, second = divmod(0xD2511F53 * words[0], WORD), divmod(0xCD9E8D57 * words[2], WORD)
        words = (second[0] ^ words[1] ^ low_key, second[1], first[0] ^ words[3] ^ high_key, first[1])
        low_key, high_key = (low_key + 0x9E3779B9) % WORD, (high_key + 0xBB67AE85) % WORD
    return words[0] * WORD + words[1]


def step_seed(step: int) -> int:
    return philox(SEED, step, STEP_STREAM)


def noise(step: int, positions: Iterable[int], vocabulary: int) -> Tokens:
    """The random tokens that a canvas takes into a step."""
    return np.array([philox(step_seed(step), at, NOISE_STREAM) % vocabulary for at in positions], np.int32)


def draw(logits: Logits, seed: int, positions: Iterable[int]) -> Tokens:
    """A token from each row's softmax."""
    sums = np.exp(logits.astype(np.float64) - logits.max(axis=-1, keepdims=True)).cumsum(axis=-1)
    uniform = np.array([(philox(seed, at, TOKEN_STREAM) >> 11) / 2**53 for at in positions])
    tokens: Tokens = (sums > (uniform * sums[:, -1])[:, None]).argmax(axis=-1).astype(np.int32)
    return tokens
