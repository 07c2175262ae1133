"""Reduces a reply to what must be the same however busy the server is."""

import json
from collections import defaultdict

from catalogue import NONCE

# Names, times, and the counts that say how much of the prompt was cached.
FLEETING = {
    *("id", "item_id", "call_id", "signature", "sequence_number"),
    *("created", "created_at", "completed_at", "timings"),
    *("prompt_tokens_details", "input_tokens_details", "input_tokens", "cache_read_input_tokens"),
}
# A stream may cut these anywhere.
TEXTS = {
    "content",
    "text",
    "delta",
    "arguments",
    "partial_json",
    "thinking",
    "reasoning",
    "reasoning_content",
}
KEEP_ALIVES = {"ping", "response.in_progress"}


def leaves(value, path=()):
    if isinstance(value, dict):
        place = (*path, value.get("index"))
        for key, member in value.items():
            if key not in FLEETING:
                yield from leaves(member, (*place, key))
    elif isinstance(value, list):
        for element in value:
            yield from leaves(element, path)
    else:
        yield path, value


def essence(answer, nonce):
    kind = answer.headers["Content-Type"]
    if kind.startswith("audio/"):
        return answer.status, answer.data
    data = answer.data.replace(nonce.encode(), NONCE.encode())
    if kind != "text/event-stream":
        return answer.status, list(leaves(json.loads(data)))
    events = [json.loads(line[6:]) for line in data.split(b"\n") if line.startswith(b"data: {")]
    texts, others = defaultdict(str), set()
    for path, value in leaves([event for event in events if event.get("type") not in KEEP_ALIVES]):
        if path[-1] in TEXTS and isinstance(value, str):
            texts[path] += value
        else:
            others.add((path, value))
    return answer.status, dict(texts), others
