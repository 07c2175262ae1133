"""The Markdown renderer, in the page and under its policy."""

import random

import pytest

RENDER = """async ([texts, step]) => {
  const { MarkdownView } = await import("./js/markdown/view.js");
  return texts.map((text) => {
    const view = new MarkdownView();
    for (let end = step; step && end < text.length; end += step) view.show(text.slice(0, end));
    view.show(text);
    for (const bar of view.element.querySelectorAll(".bar")) bar.remove();
    return view.element.innerHTML.replace(/ (dir|tabindex|title|target|rel)="[^"]*"/g, "");
  });
}"""


def code(text):
    return f'<div class="code"><pre><code>{text}</code></pre></div>'


CASES = {
    "a *b* __c__ ~~d~~": "<p>a <em>b</em> <strong>c</strong> <del>d</del></p>",
    "***a***": "<p><em><strong>a</strong></em></p>",
    "**a *b* c** and **open": "<p><strong>a <em>b</em> c</strong> and **open</p>",
    "snake_case_name, 2 * 3 * 4, \\*x\\*": "<p>snake_case_name, 2 * 3 * 4, *x*</p>",
    "**注意：**这是": "<p><strong>注意：</strong>这是</p>",
    "``a ` *b*`` `<i>`": "<p><code>a ` *b*</code> <code>&lt;i&gt;</code></p>",
    "$5 or $6, \\(a_1 * b_2\\)": '<p>$5 or $6, <span class="math">\\(a_1 * b_2\\)</span></p>',
    "# A #\r\ntext\r\nmore\n\n---\n#tag": "<h1>A</h1><p>text\nmore</p><hr><p>#tag</p>",
    "> a\n> > b": "<blockquote><p>a</p><blockquote><p>b</p></blockquote></blockquote>",
    "A:\n- b\n  - [x] c\n- d": "<p>A:</p><ul><li><p>b</p>"
    "<ul><li><p>☑ c</p></li></ul></li><li><p>d</p></li></ul>",
    "3. a\n\n4. b\n   ```\n   c\n   ```\nd": '<ol start="3"><li><p>a</p></li>'
    f"<li><p>b</p>{code('c')}</li></ol><p>d</p>",
    "````\n```\n# a\n````\n    b": code("```\n# a") + code("b"),
    "```js\nif (a) 'b' // c": code(
        '<span class="keyword">if</span> (a) <span class="string">\'b\'</span> '
        '<span class="comment">// c</span>'
    ),
    "a | b\n--|--:\n`c\\|d` | e": '<div class="table"><table>'
    '<thead><tr><th>a</th><th class="right">b</th></tr></thead>'
    '<tbody><tr><td><code>c|d</code></td><td class="right">e</td></tr></tbody></table></div>',
    "[*a*](https://a.invalid/b_(c)) (http://d.invalid/e).": '<p><a href="https://a.invalid/b_(c)">'
    '<em>a</em></a> (<a href="http://d.invalid/e">http://d.invalid/e</a>).</p>',
    # Nothing that a model writes may run or load.
    "<script>a()</script>": "<p>&lt;script&gt;a()&lt;/script&gt;</p>",
    "<img src=x onerror=b()>": "<p>&lt;img src=x onerror=b()&gt;</p>",
    "[a](javascript:b()) [c](/unload)": "<p>[a](javascript:b()) [c](/unload)</p>",
    "![a](https://a.invalid/b.png)": '<p><a href="https://a.invalid/b.png">a</a></p>',
}


@pytest.fixture
def page(visit, goldens):
    return visit("--model", goldens / "llama").page


def test_known_texts(page):
    assert dict(zip(CASES, page.evaluate(RENDER, [list(CASES), 0]), strict=True)) == CASES


def test_a_streamed_text_ends_as_the_whole_one_does(page):
    marks = [
        "\n",
        "\n",
        "\n\n",
        "  ",
        "- ",
        "1. ",
        "2",
        "> ",
        "```",
        "`",
        "*",
        "**",
        "|",
        "|-|",
        "# ",
        "---",
        "a",
        "b ",
    ]
    chooser = random.Random(0)
    texts = [*CASES, "\n\n".join(CASES), *("".join(chooser.choices(marks, k=40)) for _ in range(300))]
    assert page.evaluate(RENDER, [texts, 1]) == page.evaluate(RENDER, [texts, 0])


def test_a_model_stuck_on_one_mark_does_not_hang_the_page(page):
    marks = [
        "> ",
        "- a ",
        "- ",
        "*a ",
        "**a* ",
        "[",
        "[a](",
        "`a``",
        "\\(",
        "$a ",
        "|",
        " ",
        "http://",
        "a\n",
        "1. a\n",
    ]
    rendered = page.evaluate(RENDER, [[mark * 10_000 + "end" for mark in marks], 0])
    assert all("end" in html for html in rendered)


def test_the_policy_stops_markup_from_a_string(page):
    attempt = "() => { try { document.body.innerHTML = '<b>'; } catch (error) { return error.name; } }"
    assert page.evaluate(attempt) == "TypeError"
