"""Drives the web page in the system's Chromium. Each test leaves a screenshot in the build folder."""

import shutil
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright

from serving import Server

expect.set_options(timeout=30_000)


@pytest.fixture(scope="session")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "there is no chromium; run scripts/setup.sh browser"
    only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=[only_loopback])


class Visitor:
    def __init__(self, server, page):
        self.server, self.page = server, page
        self.box = page.get_by_role("textbox", name="Message", exact=True)
        self.reply = page.get_by_role("article", name="Reply").last
        self.question = page.get_by_role("article", name="You").last

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True).last

    def answered(self, action, path="chat/completions"):
        """Does something that asks for a reply, waits for its end, and returns the request's body."""
        with self.page.expect_request(f"**/v1/{path}") as sent:
            action()
        expect(self.reply).to_have_attribute("aria-busy", "false")
        return sent.value.post_data_json

    def say(self, text, **options):
        self.box.fill(text)
        return self.answered(self.button("Send").click, **options)

    def configure(self, **values):
        self.button("Settings").click()
        for name, value in values.items():
            field = self.page.locator(f"[name={name}]")
            is_list = field.evaluate("field => field.matches('select')")
            (field.select_option if is_list else field.fill)(str(value))
        self.button("Done").click()

    def attach(self, name, mime_type, data):
        self.page.locator("input[type=file]").set_input_files(
            {"name": name, "mimeType": mime_type, "buffer": data}
        )


@pytest.fixture
def visit(browser, treadle, request):
    """Opens the page of a new server. A script's error, a breach of policy or a foreign request fails."""
    faults = []
    with ExitStack() as stack:

        def start(*flags, **device):
            server = stack.enter_context(Server(treadle, *flags, "--threads", 1))
            context = stack.enter_context(browser.new_context(**device))
            context.grant_permissions(["clipboard-read", "clipboard-write"])
            own = (server.url, f"blob:{server.url}", "data:")
            context.on("request", lambda sent: sent.url.startswith(own) or faults.append(sent.url))
            context.on("weberror", lambda error: faults.append(error.error))
            context.on("console", lambda line: "Content Security" in line.text and faults.append(line.text))
            page = context.new_page()
            stack.callback(page.screenshot, path=treadle.parent / "screenshots" / f"{request.node.name}.png")
            page.goto(server.url)
            return Visitor(server, page)

        yield start
    assert faults == []
