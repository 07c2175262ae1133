import re
import termios

import pytest

from terminal import Terminal

SAMPLED = ("--temp", 2, "--seed", 5, "--device", "cpu")
FIGURES = r"\[(\d+) prompt tokens, (\d+) cached; (\d+) generated[^]]*\]"
# Only one letter is ever generated, so a reply never ends by itself and survives tokenising.
MONOTONE = ("--logit-bias", '{"90": 99}')
LEFT, UP, BACKSPACE, HOME, CTRL_C, CTRL_D = "\x1b[D", "\x1b[A", "\x7f", "\x01", "\x03", "\x04"


@pytest.fixture
def chat(cli, llama):
    terminals = []

    def start(*flags):
        terminals.append(Terminal(cli.command("chat", "--model", llama, "--verbose", "true", *flags)))
        terminals[-1].greeting = terminals[-1].prompt()
        return terminals[-1]

    yield start
    for terminal in terminals:
        terminal.close()


def figures(text):
    return [int(number) for number in re.search(FIGURES, text).groups()]


def test_the_history_is_the_conversation(cli, llama):
    common = ("-m", 20, *SAMPLED)
    first = cli.reply(llama, "-p", "one", "--system-prompt", "Weave", *common)
    turns = [("system", "Weave"), ("user", "one"), ("assistant", first), ("user", "two\nlines")]
    [second] = cli.batch(llama, [{"messages": [{"role": r, "content": c} for r, c in turns]}], *common)
    typed = "one\r\n\ntwo\\\nlines\nr\none\nq\nunread\n"
    output = cli.output("chat", "--model", llama, "--system-prompt", "Weave", *common, stdin=typed)
    assert output == f"{first}\n{second['text']}\n{first}\n"


def test_stop_strings_and_template_variables(cli, llama):
    flags = ("--chat-template", "{{ a }}", "--chat-template-config", '{"a": "loom"}', "-m", 20, *SAMPLED)
    whole = cli.reply(llama, *flags)
    output = cli.output("chat", "--model", llama, *flags, f"--stop={whole[5:8]}", stdin="hi")
    assert output == whole.split(whole[5:8])[0] + "\n"


def test_chat_needs_a_template(cli, base_model):
    assert "has no chat template" in cli.error("chat", "--model", base_model)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (f"eave{HOME}w", "weave"),
        (f"lom{LEFT}o", "loom"),
        (f"Grüß 織🧵é{BACKSPACE}{LEFT}{BACKSPACE}", "Grüß 🧵"),
    ],
)
def test_line_editing(cli, llama, chat, keys, message):
    common = ("-m", 20, *SAMPLED)
    screen = chat(*common).ask(keys)
    assert cli.reply(llama, "-p", message, *common).replace("\n", "\r\n") in screen


def test_history_recalls_a_line(chat):
    terminal = chat("-m", 3, *MONOTONE)
    first = figures(terminal.ask("the first of several questions"))
    terminal.ask("r")
    assert figures(terminal.ask(UP + UP))[0] == first[0]


def test_the_cache_is_kept_between_turns(chat):
    terminal = chat("-m", 70, *MONOTONE)
    prompt, cached, generated = figures(terminal.ask("hello"))
    assert (cached, generated) == (0, 70)
    assert figures(terminal.ask("again"))[1] >= prompt + generated - 1


def test_ctrl_c_stops_a_reply_and_not_the_program(chat):
    terminal = chat("-m", -1, "--context-size", 10**6, *MONOTONE)
    lengths = []
    for _ in range(2):
        terminal.type("hello\r")
        terminal.until("xxxxx")
        terminal.type(CTRL_C)
        lengths.append(figures(terminal.prompt()))
    assert lengths[1][0] > lengths[0][0] + lengths[0][2]  # The partial reply stays in the history.
    terminal.type("q\r")
    assert terminal.process.wait(30) == 0


def test_ctrl_c_drops_a_line_and_ctrl_d_quits(chat):
    terminal = chat("-m", 3, *MONOTONE)
    assert "Type q to quit" in terminal.greeting
    for _ in range(2):
        terminal.type("half a thought")
        terminal.until("thought")
        terminal.type(CTRL_C)
        assert "generated" not in terminal.prompt()
    terminal.ask("a first line \\")
    terminal.type(CTRL_C)
    assert "generated" not in terminal.prompt()
    assert "Type q to quit" in terminal.ask("h")
    terminal.type(CTRL_D)
    assert terminal.process.wait(30) == 0
    assert not terminal.editing()


def test_ctrl_c_is_noticed_while_the_editor_is_busy(chat):
    terminal = chat("-m", 3, *MONOTONE)
    for _ in range(200):
        terminal.type("a long paste " * 10)
        terminal.until("a")
        terminal.type(CTRL_C)
        assert "generated" not in terminal.prompt()
    terminal.type(CTRL_D)
    assert terminal.process.wait(30) == 0
    assert termios.tcgetattr(terminal.screen)[-1][termios.VINTR] == CTRL_C.encode()


def test_a_full_context_is_survived(chat):
    terminal = chat("-m", 30, "--context-size", 50, *MONOTONE)
    terminal.ask("hello")
    assert "type r to start again" in terminal.ask("hello")
    terminal.ask("r")
    assert figures(terminal.ask("hello"))[2] == 30


def test_smollm2_remembers(cli, real_model):
    output = cli.output("chat", "--model", real_model, "-m", 30, stdin="My name is Ada.\nWhat is my name?\n")
    assert "Ada" in output.splitlines()[-1]
