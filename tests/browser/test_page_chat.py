import re

import pytest
from playwright.sync_api import expect

from scripted import write_scripted_model
from tool_model import TEMPLATE

PIECES = [
    *(
        "<think>",
        "Plain weave ",
        "is simplest.",
        "</think>",
        "## A plain",
        " weave\n\nLift **every",
        " other** thread:",
    ),
    *(
        "\n\n1. Raise the `even` ",
        "shaft.\n2. Throw",
        " the shuttle.\n\n| Pick | Shaft |\n|---|--:|\n| 1 | even |\n",
    ),
    *("\n```python\ndef shaft(pick):  # From 0.\n", '    return "odd" if pick % 2 else "even"', "\n```\n"),
]
CODE = 'def shaft(pick):  # From 0.\n    return "odd" if pick % 2 else "even"'
PHONE = {"viewport": {"width": 375, "height": 700}, "is_mobile": True, "has_touch": True}


@pytest.fixture
def weaver(tmp_path):
    model = write_scripted_model(tmp_path, PIECES)
    return "--model", model, "--alias", "weaver", "--chat-template", TEMPLATE, "--context-size", 2048


@pytest.fixture
def endless(goldens):
    never_ending = ("--logit-bias", '{"100": 100}', "--context-size", 1_000_000)
    return "--model", goldens / "llama", *never_ending


def texts(request):
    return [message["content"] for message in request["messages"] if message["role"] != "assistant"]


def test_a_reply_has_markdown_code_and_folded_reasoning(visit, weaver):
    user = visit(*weaver)
    user.say("How do I weave?")
    expect(user.reply.get_by_role("heading")).to_have_text("A plain weave")
    expect(user.reply.get_by_role("listitem")).to_have_text(["Raise the even shaft.", "Throw the shuttle."])
    expect(user.reply.get_by_role("cell")).to_have_text(["1", "even"])
    expect(user.reply).to_contain_text(f"{len(PIECES) + 1} tokens")
    user.button("Copy code").click()
    assert user.page.evaluate("navigator.clipboard.readText()") == CODE
    expect(user.page.get_by_text("Plain weave is simplest.")).to_be_hidden()
    user.page.get_by_text("Thought for").click()
    expect(user.page.get_by_text("Plain weave is simplest.")).to_be_visible()


def test_editing_and_regenerating_keep_the_other_versions(visit, weaver):
    user = visit(*weaver)
    user.say("One")
    assert texts(user.say("Two")) == ["One", "Two"]
    expect(user.reply).to_contain_text("cached")
    assert texts(user.answered(user.button("Regenerate").click)) == ["One", "Two"]
    expect(user.reply).to_contain_text("2/2")

    user.page.get_by_role("button", name="Edit").first.click()
    user.page.get_by_label("Edited message").fill("Uno")
    assert texts(user.answered(lambda: user.page.keyboard.press("Enter"))) == ["Uno"]
    expect(user.page.locator(".bubble")).to_have_text(["Uno"])
    user.button("Previous version").click()
    expect(user.page.get_by_role("button", name="Next version").first).to_be_focused()
    expect(user.page.locator(".bubble")).to_have_text(["One", "Two"])
    assert texts(user.say("Three")) == ["One", "Two", "Three"]


def test_the_history_is_kept_searched_and_shared_between_tabs(visit, weaver):
    user = visit(*weaver)
    user.say("About linen")
    user.page.get_by_role("link", name="New chat").click()
    expect(user.reply).to_be_hidden()
    user.say("About wool")
    user.page.reload()
    expect(user.question).to_contain_text("About wool")
    expect(user.reply.locator("pre")).to_have_text(CODE)

    other = user.page.context.new_page()
    other.goto(user.page.url)
    expect(other.locator(".bubble")).to_have_count(1)
    user.say("And silk?")
    expect(other.locator(".bubble")).to_have_text(["About wool", "And silk?"])

    listed = user.page.locator("#history a")
    user.button("Delete About wool").click()
    expect(other.locator("#history a")).to_have_text(["About linen"])
    user.button("Undo").click()
    expect(listed).to_have_text(["About wool", "About linen"])
    user.page.get_by_label("Search chats").fill("SILK")
    expect(listed).to_have_text(["About wool"])


def test_the_keyboard_sends_stops_and_edits(visit, endless):
    user = visit(*endless)
    keys = user.page.keyboard
    expect(user.page.locator("#welcome")).to_contain_text("1,000,000 tokens")
    for key in ("a", "Shift+Enter", "b", "Enter"):
        keys.press(key)
    expect(user.reply).to_contain_text(re.compile(r"\S{50}"))
    keys.press("Escape")
    expect(user.reply).to_contain_text("Stopped")
    user.server.wait_for(running=0)
    keys.press("ArrowUp")
    expect(user.page.get_by_label("Edited message")).to_have_value("a\nb")
    keys.press("Escape")
    expect(user.box).to_be_focused()
    keys.press("Control+Shift+O")
    expect(user.reply).to_be_hidden()


def test_the_view_follows_a_reply_until_the_reader_scrolls_up(visit, endless):
    user = visit(*endless, viewport={"width": 400, "height": 300})
    user.box.fill("Hi")
    user.button("Send").click()
    expect(user.question).not_to_be_in_viewport()
    user.page.mouse.move(200, 150)
    user.page.mouse.wheel(0, -20)
    expect(user.button("Go to the end")).to_be_visible()
    user.question.scroll_into_view_if_needed()
    expect(user.reply).not_to_have_text(user.reply.text_content())
    expect(user.question).to_be_in_viewport()
    user.button("Go to the end").click()
    user.button("Stop").click()
    expect(user.button("Regenerate")).to_be_in_viewport()


def test_settings_reach_the_server_and_outlive_the_page(visit, weaver, goldens):
    user = visit("--model", goldens / "llama", *weaver)
    user.page.get_by_label("Model", exact=True).select_option("weaver")
    numbers = {"temperature": 0.25, "top_p": 0.5, "top_k": 3, "min_p": 0.1, "seed": 0, "max_tokens": 6}
    user.configure(system="Be brief.", reasoning_effort="low", theme="dark", **numbers)
    user.page.reload()
    request = user.say("Hi")
    assert texts(request) == ["Be brief.", "Hi"]
    assert request.items() >= (numbers | {"model": "weaver", "reasoning_effort": "low"}).items()
    assert "repetition_penalty" not in request
    expect(user.reply).to_contain_text("Cut off at the limit")
    expect(user.page.locator("html")).to_have_css("color-scheme", "dark")
    user.configure(top_p=7)
    expect(user.page.locator("[name=top_p]")).to_be_focused()


def test_a_key_is_asked_for(visit, weaver):
    user = visit(*weaver, "--api-key", "secret")
    alert = user.page.locator("#connection")
    expect(alert).to_contain_text("needs an API key")
    user.configure(key="wrong")
    expect(alert).to_contain_text("does not accept")
    user.button("Enter a key").click()
    user.page.get_by_label("API key").fill("secret")
    user.page.keyboard.press("Enter")
    expect(alert).to_be_hidden()
    user.page.reload()
    user.say("Hi")
    expect(user.reply).to_contain_text("plain weave")
    assert "secret" not in user.page.evaluate("JSON.stringify(localStorage)")


def test_errors_name_their_cause_and_lose_nothing(visit, endless):
    user = visit(*endless, "--max-body-size", "2kB", "--drain-delay", 3600)
    user.say("long " * 500)
    expect(user.reply.get_by_role("alert")).to_contain_text("--max-body-size")
    user.button("Edit").click()
    user.page.get_by_label("Edited message").fill("Short")
    user.page.keyboard.press("Enter")
    expect(user.reply).to_contain_text(re.compile(r"\S{50}"))

    user.server.process.terminate()
    user.server.wait_for(status="draining")
    user.server.process.terminate()
    expect(user.reply.get_by_role("alert")).to_contain_text("The connection was lost")
    expect(user.page.locator("#connection")).to_contain_text("cannot be reached")
    expect(user.reply).to_contain_text(re.compile(r"\S{50}"))


def test_a_phone_in_the_dark(visit, weaver):
    user = visit(*weaver, color_scheme="dark", **PHONE)
    user.say("How do I weave?")
    assert (
        user.page.locator("#scroller").evaluate("box => box.scrollWidth <= box.clientWidth && innerWidth")
        == 375
    )
    expect(user.button("Send")).to_be_in_viewport(ratio=1)
    expect(user.page.locator("body")).to_have_css("background-color", "rgb(27, 27, 31)")
    link = user.page.get_by_role("link", name="How do I weave?")
    expect(link).to_be_hidden()
    user.button("Menu").tap()
    link.tap()
    expect(link).to_be_hidden()
