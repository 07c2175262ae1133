import re

from playwright.sync_api import expect

from serving import COMPLETIONS

SOME = r"[1-9][\d,.]*"


def test_the_plots_follow_the_server(visit, goldens):
    model = goldens / "llama"
    flags = ("--draft-model", model, "--num-draft-tokens", 3, "--max-num-seqs", 1, "--context-size", 100_000)
    user = visit("--model", model, "--alias", "tiny", *flags, viewport={"width": 1280, "height": 900})
    user.page.get_by_role("link", name="Dashboard").click()
    expect(user.page.locator("#summary")).to_contain_text("0 requests answered")

    def expect_reading(title, pattern):
        chart = user.page.get_by_role("region", name=title)
        expect(chart.locator(".reading")).to_have_text(re.compile(pattern))
        expect(chart.locator("path.series-0")).to_have_attribute("d", re.compile(r"^M[\d. MLh]+$"))

    prompt = list(range(5, 205))
    user.server.complete(prompt)
    expect_reading("Cache hits", "^0%")
    user.server.complete(prompt + prompt, temperature=0)
    expect_reading("Cache hits", "^50%")
    expect_reading("Time to first token", f"{SOME} m?s")
    expect_reading("Memory", f"{SOME} MB active.*{SOME} MB cached")
    expect(user.page.locator("#requests td:nth-child(5)")).to_have_text(["200", "0"])

    endless = {"prompt": "The weaver", "ignore_eos": True}
    with user.server.start(COMPLETIONS, **endless), user.server.start(COMPLETIONS, **endless):
        expect_reading("Queue", "1 running1 waiting")
        expect_reading("Tokens a second", f"^{SOME} generated")
        expect_reading("Draft acceptance", "^100%")
    expect_reading("Tokens a second", "^0 generated")
