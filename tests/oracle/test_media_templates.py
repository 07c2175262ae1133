"""Media through each published template in the folder TREADLE_TEMPLATES that has a place for images."""

import pytest
from chat_cases import WEATHER, assistant, system, user
from test_agent_templates import BROKEN, calling, is_among
from test_templates import driver, each_published, ours, theirs, tokenizer  # noqa: F401

IMAGE = {"type": "image"}
PLACEHOLDERS = ("<|image_pad|>", "<|image|>", "<start_of_image>", "<image_soft_token>", "[IMG]", "<image>")


def text(words):
    return {"type": "text", "text": words}


@pytest.fixture
def placeholder(path):
    source = path.read_text()
    found = next((mark for mark in PLACEHOLDERS if mark in source), None)
    if found is None or is_among(path, BROKEN):
        pytest.skip("the template has no place for images")
    return found


@each_published
def test_users_images_render_as_in_transformers(ours, theirs, path, placeholder):  # noqa: F811
    first, last = user([IMAGE, text("A"), IMAGE]), user([text("C"), IMAGE, text("D")])
    prompt = ours(path.read_text(), messages=[first, assistant("B"), last])["text"]
    # Some templates read the assistant's text only as a string, and some only as a part.
    shapes = ([first, assistant(said), last] for said in ("B", [text("B")]))
    assert prompt in (theirs(path.read_text(), shape, add_generation_prompt=True) for shape in shapes)
    assert prompt.count(placeholder) == 3


@each_published
def test_no_image_is_lost(ours, path, placeholder):  # noqa: F811
    turn, first, second = calling("Oslo", "Rome")
    results = [first | {"content": [text("Zq1"), IMAGE]}, second | {"content": [IMAGE]}]
    for messages, count in [
        ([system([text("Zq1"), IMAGE]), user([IMAGE, text("A")])], 2),
        ([user("A"), assistant("B"), system([IMAGE, text("Zq1")]), user("C")], 1),
        ([user("A"), turn, *results], 2),
        ([user("A"), turn, *results, user([IMAGE, text("B")])], 3),
        ([user("A"), turn, *results, system("S"), assistant("B"), user("C")], 2),
    ]:
        reply = ours(path.read_text(), messages=messages, tools=[WEATHER])
        assert "text" in reply, reply["error"]
        assert reply["text"].count(placeholder) == count and "Zq1" in reply["text"]
