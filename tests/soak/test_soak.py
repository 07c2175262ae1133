"""One server takes mixed requests from ill-mannered clients, within the least memory that holds its models.

TREADLE_SOAK_REQUESTS sets their number, and `pytest -s` shows the course of the run.
"""

import os
import random
import re
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from catalogue import CONTEXT, TESTS, make_requests, write_models
from clients import MANNERS, Client, message
from replies import essence

from serving import Server, wait_until

REQUESTS = int(os.environ.get("TREADLE_SOAK_REQUESTS", 1000))
ROUNDS = max(2, REQUESTS // 5000)
CLIENTS = 25
SHAPE = ("--threads", 1, "--device", "cpu", "--context-size", CONTEXT, "--prefill-step-size", 64)
# The model's own copy in 4 bits, so that some drafts are accepted and others are not.
DRAFTER = ("--draft-model", TESTS / "goldens" / "llama", "--draft-q-bits", 4, "--num-draft-tokens", 3)
# The heap takes about so many requests to reach its working size.
WARM_UP = 20_000
MOST_GROWTH = 2_000_000


class Footprint(NamedTuple):
    descriptors: int
    threads: int
    resident_bytes: int


def footprint_at_rest(server):
    def is_at_rest():
        metrics = server.get("/metrics").json
        return metrics["summary"]["in_flight"] == metrics["server"]["running"] == 0

    wait_until(is_at_rest)
    time.sleep(0.2)  # For the last connection to be seen off.
    process = Path(f"/proc/{server.process.pid}")
    resident = int((process / "statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    return Footprint(*(len(os.listdir(process / part)) for part in ("fd", "task")), resident)


def least_memory(cli, models):
    """Room for the weights and one context of each, so that a few requests crowd each other out."""
    total = 0
    for folder in (*models.values(), DRAFTER[1]):
        description = cli.output("info", "--model", folder, *SHAPE)
        number, unit = re.search(r"Memory needed: +([\d.]+) (kB|MB)", description).groups()
        total += float(number) * {"kB": 1e3, "MB": 1e6}[unit]
    return int(total * 1.05)


def solo_replies(treadle, flags, requests):
    """From a server that has one request at a time, and neither cache nor drafter."""
    replies = {}
    with Server(treadle, *flags, "--cache-limit", 0) as server, closing(Client(server, None)) as client:
        for request in requests:
            answer = client.keep_alive(message(request, "solo0000"))
            assert answer.status == request.status, (request, answer.data)
            replies[request] = essence(answer, "solo0000")
    return replies


def behave(server, solo, seed, count):
    """Counts what one client did."""
    chance = random.Random(seed)
    requests = chance.choices(list(solo), k=count)
    manners = chance.choices(list(MANNERS), MANNERS.values(), k=count)
    tally = Counter()
    with closing(Client(server, chance)) as client:
        for request, manner in zip(requests, manners, strict=True):
            # Whatever the server keeps for each tenant, schema or name would pile up.
            nonce = f"{chance.getrandbits(32):08x}"
            answer = manner(client, message(request, nonce, nonce if chance.random() < 0.2 else ""))
            if answer is not None:
                assert essence(answer, nonce) == solo[request], (request, answer.data)
            tally["abandoned" if answer is None else request.kind] += 1
            if chance.random() < 0.01:
                assert server.get("/health").json["status"] == "ok"
    return tally


def run_round(server, solo, number):
    count = -(-REQUESTS // (ROUNDS * CLIENTS))
    with ThreadPoolExecutor(CLIENTS) as pool:
        seeds = range(number * CLIENTS, (number + 1) * CLIENTS)
        return sum(pool.map(lambda seed: behave(server, solo, seed, count), seeds), Counter())


def test_soak(cli, treadle, tmp_path_factory):
    models = write_models(tmp_path_factory.mktemp("caller"))
    served = [flag for name, folder in models.items() for flag in ("--model", folder, "--alias", name)]
    flags = (*served, *SHAPE, "--log-level", "warning", "--response-store-count", 50)
    solo = solo_replies(treadle, flags, make_requests(min(1000, REQUESTS // 5)))

    limit = least_memory(cli, models)
    disk = ("--cache-dir", tmp_path_factory.mktemp("cache"), "--cache-dir-limit", "1MB")
    tally, footprints = Counter(), []
    with Server(treadle, *flags, *DRAFTER, *disk, "--memory-limit", limit) as server:
        for number in range(ROUNDS):
            tally += run_round(server, solo, number)
            footprints.append(footprint_at_rest(server))
            print(tally.total(), footprints[-1])
        state = server.get("/metrics").json["server"]
    cache = state["apc"]
    print(f"{len(solo)} requests in {limit} bytes", dict(tally), cache, state["engine"], sep="\n")

    assert len(state["loaded_models"]) == len(models)
    assert min(cache[key] for key in ("lookups_hit", "evictions", "preemptions", "disk_hits")) > 0
    assert state["engine"]["draft_n"] > state["engine"]["draft_n_accepted"] > 0
    assert state["memory"]["peak_bytes"] <= limit
    assert len({(one.descriptors, one.threads) for one in footprints}) == 1
    warm = [one.resident_bytes for one in footprints[WARM_UP * ROUNDS // REQUESTS :]]
    assert not warm or max(warm) - warm[0] < MOST_GROWTH
