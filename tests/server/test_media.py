"""Images and sounds on all three APIs, with models that can see and hear."""

import pytest

from media_files import data_url, image_part, in_base64, png, wav
from serving import CHAT, MESSAGES, RESPONSES, Server, user

# Left to itself a tiny model repeats one token, which would make any two answers equal.
SAMPLING = {"max_tokens": 24, "ignore_eos": True, "temperature": 3, "seed": 0}
FIRST, SECOND = png(1), png(2, 90, 70)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("media")


@pytest.fixture(scope="module")
def server(treadle, goldens, folder):
    model = goldens.parent / "media_goldens" / "qwen3_5"
    with Server(treadle, "--model", model, "--threads", 1, "--media-dir", folder) as running:
        yield running


@pytest.fixture(scope="module")
def listener(treadle, goldens):
    with Server(treadle, "--model", goldens.parent / "media_goldens" / "gemma4", "--threads", 1) as running:
        yield running


def sound(data):
    return {"type": "input_audio", "input_audio": {"data": in_base64(data), "format": "wav"}}


def text(words, kind="text"):
    return {"type": kind, "text": words}


def input_image(url):
    return {"type": "input_image", "image_url": url, "detail": "auto"}


def block(data):
    return {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": in_base64(data)}}


def chat(server, messages):
    answer = server.ok(CHAT, messages=messages, **SAMPLING)
    return answer["choices"][0]["message"]["content"], answer["usage"]["prompt_tokens"]


def response(server, items, **fields):
    answer = server.ok(RESPONSES, input=items, **SAMPLING, **fields)
    return answer["output"][0]["content"][0]["text"], answer["usage"]["input_tokens"]


def message(server, messages):
    answer = server.ok(MESSAGES, messages=messages, **SAMPLING)
    return answer["content"][0]["text"], server.ok(f"{MESSAGES}/count_tokens", messages=messages)[
        "input_tokens"
    ]


def test_the_apis_agree(server):
    parts = [image_part(data_url(FIRST)), text("and"), image_part(data_url(SECOND))]
    wanted = chat(server, user(parts))
    latest = server.get("/metrics").json["latest"]
    assert (latest["image_count"], latest["audio_count"]) == (2, 0)
    assert chat(server, user(parts[::-1])) != wanted
    assert server.ok("/tokenize", messages=user(parts))["count"] == wanted[1]
    items = [input_image(data_url(FIRST)), text("and", "input_text"), input_image(data_url(SECOND))]
    assert response(server, user(items)) == wanted
    assert message(server, user([block(FIRST), text("and"), block(SECOND)])) == wanted


def test_the_apis_agree_on_tool_results(server):
    call = {"id": "c", "type": "function", "function": {"name": "look", "arguments": "{}"}}
    result = {"role": "tool", "tool_call_id": "c", "content": [text("Here"), image_part(data_url(FIRST))]}
    turns = [{"role": "assistant", "content": "", "tool_calls": [call]}, result]
    wanted = chat(server, user("Look") + turns + user([image_part(data_url(SECOND))]))

    output = [text("Here", "input_text"), input_image(data_url(FIRST))]
    items = [
        {"type": "function_call", "call_id": "c", "name": "look", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "c", "output": output},
    ]
    assert response(server, user("Look") + items + user([input_image(data_url(SECOND))])) == wanted

    use = {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "look", "input": {}}]}
    returned = {"type": "tool_result", "tool_use_id": "c", "content": [text("Here"), block(FIRST)]}
    # A result goes first, and its image with it.
    assert message(server, [*user("Look"), use, *user([block(SECOND), returned])]) == wanted


def test_a_stored_response_keeps_its_media(server, folder):
    (folder / "a.png").write_bytes(FIRST)
    first = server.ok(RESPONSES, input=user([input_image("a.png")]), **SAMPLING)
    (folder / "a.png").unlink()
    more = user([input_image(data_url(SECOND))])
    whole = user([input_image(data_url(FIRST))]) + first["output"] + more
    assert response(server, more, previous_response_id=first["id"]) == response(server, whole)


def test_sounds_are_heard_in_their_order_and_counted(listener):
    parts = [sound(wav(1)), image_part(data_url(FIRST)), sound(wav(2, rate=8000))]
    wanted = chat(listener, user(parts))
    latest = listener.get("/metrics").json["latest"]
    assert (latest["image_count"], latest["audio_count"]) == (1, 2)
    assert response(listener, user([parts[0], input_image(data_url(FIRST)), parts[2]])) == wanted
    assert chat(listener, user(parts[::-1])) != wanted
    lines = listener.get("/metrics?format=prometheus").data.decode().splitlines()
    totals = {line.split("{")[0]: line.split()[-1] for line in lines}
    counts = [totals[f"treadle_{name}_total"] for name in ("images", "audio_clips", "encoded_items")]
    assert counts == ["3", "6", "3"]


def test_a_sound_longer_than_the_window_is_split(listener):
    def tokens(*lengths):
        clips = [sound(wav(seconds=seconds, rate=4000)) for seconds in lengths]
        return listener.ok("/tokenize", messages=user(clips))["count"]

    assert tokens(30) - tokens(10) == 500
    assert tokens(31) == tokens(15.5, 15.5)
    assert tokens(90) == tokens(30, 30, 30)


def test_errors_name_the_part(server, listener, tiny):
    for target, part, cause in [
        (server, image_part(data_url(FIRST[:-40])), "cut short"),
        (server, sound(wav()), "takes no audio"),
        (listener, sound(wav(seconds=0.005)), "too small to fill one token"),
        (listener, sound(wav()[:-4000]), "cut short"),
        (listener, sound(FIRST), "PNG"),
        (tiny, image_part(data_url(FIRST)), "takes no images"),
    ]:
        error = target.post(CHAT, messages=user([text("A"), part])).error(400)
        assert error["param"] == "messages[0].content[1]"
        assert error["message"].startswith("messages[0].content[1]: ") and cause in error["message"]
