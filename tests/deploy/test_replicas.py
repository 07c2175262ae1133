"""Ordinary clients, which send no special header, through HAProxy."""

import http.client
import itertools
import json
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from serving import CHAT, COMPLETIONS, MESSAGES, PATIENCE, RESPONSES, Answer, user, wait_until

SYSTEM = "You weave. " * 20
ENDLESS = {"ignore_eos": True, "stream": True, "temperature": 3}


def opening(number):
    return f'Chat {number}: 织布 "warp" \\ [weft] {{loom}}\\'


def assistant(text):
    return [{"role": "assistant", "content": text}]


# Each asks for a turn, and returns the replica, the prompt's tokens, those from the cache, and the reply.


def ask_chat(balancer, turns):
    messages = [{"role": "system", "content": SYSTEM}, *turns]
    raw = balancer.client().chat.completions.with_raw_response.create(
        model="m", messages=messages, max_tokens=4
    )
    usage, reply = raw.parse().usage, assistant(raw.parse().choices[0].message.content)
    return raw.headers["X-Replica"], usage.prompt_tokens, usage.prompt_tokens_details.cached_tokens, reply


def ask_responses(balancer, turns):
    create = balancer.client().responses.with_raw_response.create
    raw = create(model="m", instructions=SYSTEM, input=turns, max_output_tokens=4, store=False)
    usage, reply = raw.parse().usage, [item.to_dict() for item in raw.parse().output]
    return raw.headers["X-Replica"], usage.input_tokens, usage.input_tokens_details.cached_tokens, reply


def ask_messages(balancer, turns):
    """As Claude Code does, it marks the last turn for caching, which turns its string into a block."""
    block = {"type": "text", "text": turns[-1]["content"], "cache_control": {"type": "ephemeral"}}
    create = balancer.anthropic_client().messages.with_raw_response.create
    raw = create(model="m", system=SYSTEM, messages=turns[:-1] + user([block]), max_tokens=4)
    usage, reply = raw.parse().usage, assistant([part.to_dict() for part in raw.parse().content])
    cached = usage.cache_read_input_tokens
    return raw.headers["X-Replica"], usage.input_tokens + cached, cached, reply


def replica_for(balancer, turns, path=CHAT, **fields):
    answer = balancer.post(path, messages=turns, max_tokens=1, **fields)
    assert answer.status == 200, answer.data
    return answer.headers["X-Replica"]


def open_stream(balancer, stack, turns):
    """Returns an endless answer, once its first token is here, which a buffering proxy would never allow."""
    connection = stack.enter_context(balancer.start(CHAT, messages=turns, **ENDLESS))
    stream = stack.enter_context(http.client.HTTPResponse(connection))
    stream.begin()
    assert stream.status == 200 and stream.readline().startswith(b"data: ")
    return stream


@pytest.mark.parametrize("ask", [ask_chat, ask_responses, ask_messages])
def test_follow_ups_hit_the_cache(balancer, ask):
    homes = set()
    for number in range(10):
        turns = user(opening(number))
        home, earlier, _, reply = ask(balancer, turns)
        homes.add(home)
        for _ in range(2):
            turns = turns + reply + user("Go on.")
            replica, prompt, cached, reply = ask(balancer, turns)
            assert replica == home and cached >= earlier - 1
            earlier = prompt
    assert homes == {"one", "two"}


def test_a_stored_response_is_found_again_even_after_a_reload(balancer):
    responses = balancer.client().responses
    firsts = [responses.create(model="m", input=opening(number), max_output_tokens=4) for number in range(10)]
    balancer.reload()
    for previous in firsts:
        for _ in range(2):
            response = responses.create(
                model="m", input="More.", previous_response_id=previous.id, max_output_tokens=4
            )
            assert response.usage.input_tokens_details.cached_tokens >= previous.usage.input_tokens - 1
            previous = response
        assert responses.retrieve(previous.id).id == previous.id
        responses.delete(previous.id)
    assert all(replica.get("/metrics").json["recent"] for replica in balancer.replicas.values())


def test_the_form_and_size_of_a_body_do_not_matter(balancer):
    for number in range(8):
        turns = user(opening(number))
        home = replica_for(balancer, turns)
        later = turns + assistant("Yes.") + [{"role": "user", "content": "Go on.", "unread": "x" * 2_000_000}]
        for messages, style in itertools.product((turns, later), ({"indent": 2}, {"sort_keys": True})):
            body = json.dumps({"max_tokens": 1, "messages": messages}, **style)
            assert balancer.send("POST", CHAT, body).headers["X-Replica"] == home


@pytest.mark.parametrize("path", [CHAT, RESPONSES, MESSAGES, COMPLETIONS])
def test_a_bad_body_gets_the_replicas_error(capfd, balancer, path):
    for body in [
        "",
        "{",
        "[]",
        '{"',
        '{"messages"',
        '{"messages": [',
        '{"input": [1, "\\',
        '{"input": [{}, []]}',
    ]:
        assert balancer.send("POST", path, body).status == 400, body
    assert "Lua" not in capfd.readouterr().err


@pytest.mark.parametrize("turns", [user("Hi"), user("1 + 1") + assistant("2") + user("2 + 2")])
def test_one_popular_beginning_does_not_overload_a_replica(balancer, turns):
    with ExitStack() as stack:
        load = Counter(open_stream(balancer, stack, turns).headers["X-Replica"] for _ in range(16))
    assert max(load.values()) <= 16 / 2 * 1.5


def test_a_conversation_stays_where_the_load_put_it(balancer):
    turns = user(opening(0))
    usual = replica_for(balancer, turns)
    with ExitStack() as stack:
        wait_until(lambda: open_stream(balancer, stack, turns).headers["X-Replica"] != usual)
    assert replica_for(balancer, turns + assistant("Yes.") + user("Go on.")) != usual


def test_a_dashboard_sees_one_replica(balancer):
    assert balancer.get("/").headers.get_content_type() == "text/html"
    assert len({balancer.get("/metrics").headers["X-Replica"] for _ in range(6)}) == 1


class Traffic:
    """Clients that hold short conversations one after another, and never retry."""

    CLIENTS = 4

    def __init__(self, balancer):
        self.balancer, self.answered, self.failures = balancer, Counter(), []
        self.done, self.numbers = threading.Event(), itertools.count()
        self.pool = ThreadPoolExecutor(self.CLIENTS)
        self.clients = [self.pool.submit(self.converse) for _ in range(self.CLIENTS)]

    def __enter__(self):
        wait_until(lambda: len(self.answered) == 2)
        return self

    def __exit__(self, *exception):
        self.done.set()
        for client in self.clients:
            client.result(PATIENCE)
        self.pool.shutdown()

    def converse(self):
        while not self.done.is_set():
            turns = user(opening(next(self.numbers)))
            for messages in (turns, turns + assistant("Yes.") + user("Go on.")):
                answer = self.balancer.post(CHAT, messages=messages, max_tokens=20, ignore_eos=True)
                if answer.status == 200:
                    self.answered[answer.headers["X-Replica"]] += 1
                else:
                    self.failures.append(answer.status)
                self.done.wait(0.02)


def test_killing_a_replica_fails_only_its_requests_in_flight(balancer):
    with ExitStack() as stack, Traffic(balancer) as traffic:
        streams = {}
        for number in itertools.takewhile(lambda _: len(streams) < 2, itertools.count()):
            stream = open_stream(balancer, stack, user(opening(number)))
            streams[stream.headers["X-Replica"]] = stream
        balancer.replicas["one"].process.kill()
        balancer.replicas["one"].process.wait()
        # These come before any health check has failed, and many of them are at home on the dead replica.
        for number in range(10):
            assert replica_for(balancer, user(opening(number)) + assistant("Yes.") + user("Go on.")) == "two"
        with pytest.raises((http.client.IncompleteRead, ConnectionError)):
            streams["one"].read()
        balancer.wait_for_status("one", "DOWN")
        assert len(streams["two"].read(20_000)) == 20_000
        assert balancer.replicas["two"].get("/metrics").json["summary"]["requests_failed"] == 0
    # A client has one request at a time, and 502 says that a replica had taken it.
    assert len(traffic.failures) <= Traffic.CLIENTS and set(traffic.failures) <= {502}


def test_stopping_a_replica_fails_nothing(balancer):
    def streaming():
        counts = {name: it.get("/metrics").json["summary"] for name, it in balancer.replicas.items()}
        return next((name for name in counts if counts[name]["streaming_requests"] == 1), None)

    with balancer.start(CHAT, messages=user(opening(0)), max_tokens=3000, **ENDLESS) as streamed:
        name = wait_until(streaming)
        leaving = balancer.replicas[name]
        with Traffic(balancer) as traffic:
            leaving.process.terminate()
            balancer.wait_for_status(name, "DOWN")
            assert leaving.get("/health").json["status"] == "draining"
            assert Answer.from_socket(streamed).chunks[-1]["timings"]["predicted_n"] == 3000
            assert leaving.process.wait(PATIENCE) == 0
    assert traffic.failures == []


def test_a_drained_replica_keeps_its_conversations_and_gets_no_new_ones(balancer):
    homes = [replica_for(balancer, user(opening(number))) for number in range(10)]
    balancer.command("set server replicas/one state drain")
    follow_ups = [user(opening(number)) + assistant("Yes.") + user("Go on.") for number in range(10)]
    assert [replica_for(balancer, turns) for turns in follow_ups] == homes and "one" in homes
    assert {replica_for(balancer, user(opening(number))) for number in range(10, 20)} == {"two"}
