TEMPLATE = "{{ messages[-1].content }}{{ '<think>' if enable_thinking }}"
THINKING = (
    "--chat-template",
    TEMPLATE,
    "--enable-thinking",
    "--thinking-budget",
    5,
    "--ignore-eos",
    "-m",
    40,
)


def test_reasoning_is_shown_apart_from_the_answer(cli, llama):
    (line,) = cli.batch(llama, ["hello"], *THINKING)
    assert line["reasoning"] and line["text"]
    quiet = cli.run("generate", "--model", llama, "--verbose", "false", *THINKING)
    assert (quiet.stderr, quiet.stdout) == (line["reasoning"] + "\n\n", line["text"] + "\n")
    both = line["reasoning"] + "\n\n" + line["text"]
    assert both in cli.output("generate", "--model", llama, *THINKING)
    assert both in cli.output("chat", "--model", llama, *THINKING[:5], "-m", 40, stdin="hello\n")


def test_a_schema_holds_after_the_reasoning(cli, llama):
    assert cli.reply(llama, *THINKING, "--json-schema", '{"const": 12}') == "12"


def test_bad_settings_are_named(cli, llama):
    generate = ("generate", "--model", llama)
    assert "utmost" in cli.error(*generate, "--reasoning-effort", "utmost")
    assert "qwen3_coder" in cli.error(*generate, "--tool-parser-type", "xml")
    assert "needs a chat template" in cli.error(*generate, "--ignore-chat-template", "--disable-thinking")
