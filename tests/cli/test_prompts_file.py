import json
import re
import subprocess
from pathlib import Path

import pytest

from model_files import read_json, read_tensors, write_tensors

SAMPLED = ("--temp", 2, "--seed", 5, "--ignore-eos", "-m", 12)


@pytest.fixture
def prompts(tmp_path):
    return tmp_path / "prompts.jsonl"


def test_replies_come_in_order_and_equal_single_runs(cli, llama):
    lines = [{"id": f"n{n}", "prompt": "loom " * n, "max_tokens": 50 - 7 * n} for n in range(1, 7)]
    flags = (*SAMPLED, "--device", "cpu")
    results = cli.batch(llama, lines, *flags, "--max-num-seqs", 4)
    for index, (line, result) in enumerate(zip(lines, results, strict=True)):
        assert (result["index"], result["id"], result["finish_reason"]) == (index, line["id"], "length")
        assert result["completion_tokens"] == len(result["token_ids"]) == line["max_tokens"]
        assert result["text"] == cli.reply(llama, *flags, "-p", line["prompt"], "-m", line["max_tokens"])


def test_all_forms_of_a_line_mean_the_same(cli, llama):
    conversation = [{"role": "user", "content": "hi"}]
    lines = ["hi", {"prompt": "hi", "seed": None, "max_tokens": 12.0}, {"messages": conversation}]
    for flags in ((), ("--system-prompt", "Be brief"), ("--prefill-response", "It")):
        texts = {result["text"] for result in cli.batch(llama, lines, *SAMPLED, *flags, "--device", "cpu")}
        assert texts == {cli.reply(llama, "-p", "hi", *SAMPLED, *flags, "--device", "cpu")}


def test_a_lines_settings_win_and_stay_in_their_line(cli, llama):
    own = {"prompt": "hi", "temperature": 0, "logit_bias": {"2": 99}, "ignore_eos": False}
    before, changed, after = cli.batch(llama, ["hi", own, "hi"], *SAMPLED, "--device", "cpu")
    assert before["token_ids"] == after["token_ids"] and "id" not in before
    assert (changed["token_ids"], changed["finish_reason"]) == ([2], "stop")
    stop = before["text"][4:6]
    for result in cli.batch(
        llama, [{"prompt": "hi", "stop": stop}, {"prompt": "hi", "stop": [stop]}], *SAMPLED
    ):
        assert result["text"] == before["text"].split(stop)[0]


def test_a_line_has_its_own_system_message_tools_and_variables(cli, llama):
    template = "{{ messages | map(attribute='content') | join }} {{ tools[0].function.name }} {{ a }}{{ b }}"
    messages = [{"role": "system", "content": "own "}, {"role": "user", "content": "hi"}]
    tools = [{"type": "function", "function": {"name": "loom"}}]
    line = {"messages": messages, "tools": tools, "chat_template_kwargs": {"b": 3}}
    flags = (
        "--chat-template",
        template,
        "--chat-template-config",
        '{"a": 1, "b": 2}',
        "--system-prompt",
        "x",
    )
    plain = cli.batch(llama, ["own hi loom 13"], *SAMPLED, "--ignore-chat-template")
    assert cli.batch(llama, [line], *SAMPLED, *flags) == plain


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_files_as_editors_save_them(cli, llama, prompts, encoding, ending):
    # In UTF-16, the bytes of a line feed occur between the second prompt's characters.
    text = ending.join(['"Grüß 🧵"', "", "  ", ' {"prompt": "\u0a05\u0100\u0a05"} '])
    prompts.write_bytes((("\ufeff" if "16" in encoding else "") + text).encode(encoding))
    output = cli.output("generate", "--model", llama, "--prompts-file", prompts, *SAMPLED)
    expected = cli.batch(llama, ["Grüß 🧵", "\u0a05\u0100\u0a05"], *SAMPLED)
    assert [json.loads(line) for line in output.split("\n")[:-1]] == expected


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("plain words", "invalid JSON at column 1"),
        ('{"prompt": "a"},', "invalid JSON at column 16"),
        ('["a"]', "expected a string or an object"),
        ('""', "the prompt is empty"),
        ("{}", "either 'prompt' or 'messages'"),
        ('{"prompt": "a", "messages": []}', "either 'prompt' or 'messages'"),
        ('{"prompt": 5}', "'prompt' must be a string"),
        ('{"messages": []}', "'messages' is empty"),
        ('{"messages": ["a"]}', "'role' and 'content'"),
        ('{"messages": [{"role": "User", "content": "a"}]}', "not 'User'"),
        ('{"promt": "a"}', "unknown key 'promt'; did you mean prompt?"),
        ('{"prompt": "a", "max_token": 1}', "did you mean max_tokens?"),
        ('{"prompt": "a", "colour": null}', "unknown key 'colour'"),
        ('{"prompt": "a", "max_tokens": 0}', "max_tokens must not be 0"),
        ('{"prompt": "a", "max_tokens": "9"}', "max_tokens: expected a whole number"),
        ('{"prompt": "a", "top_p": 2}', "top_p must be from 0 to 1"),
        ('{"prompt": "a", "stop": [1]}', "'stop' must be"),
        ('{"prompt": "a", "id": 123456789012345678901}', "'id' must be"),
        ('{"prompt": "a", "logit_bias": {"999": 1}}', "ids run from 0 to 319"),
        pytest.param(json.dumps("x" * 3000), "prompt is too long", id="long"),
    ],
)
def test_a_bad_line_is_named_before_anything_runs(cli, llama, prompts, line, message):
    prompts.write_text(f'"fine"\n\n{line}\n"fine"\n')
    error = cli.error("generate", "--model", llama, "--prompts-file", prompts)
    assert f"{prompts}: line 3: " in error and message in error


def test_a_bad_file_is_named_before_the_model_is_looked_for(cli, prompts):
    command = ("generate", "--model", prompts.parent / "absent", "--prompts-file")
    assert f"cannot open {prompts}" in cli.error(*command, prompts)
    assert f"cannot read {prompts.parent}" in cli.error(*command, prompts.parent)
    prompts.write_text("\n")
    assert "has no prompts" in cli.error(*command, prompts)
    prompts.write_bytes(b'"a"\n"caf\xe9"\n')
    assert "line 2 is not UTF-8" in cli.error(*command, prompts)


def test_a_conversation_needs_a_template(cli, base_model):
    line = '{"messages": [{"role": "user", "content": "a"}]}'
    error = cli.error("generate", "--model", base_model, "--prompts-file", "-", stdin=line)
    assert "standard input: line 1: a conversation needs a chat template" in error


def test_a_failing_request_fails_alone(cli, model):
    tensors = read_tensors(model / "model.safetensors")
    dtype, table = tensors["model.embed_tokens.weight"]
    spoilt = table.copy()
    spoilt[read_json(model / "tokenizer.json")["model"]["vocab"]["%"]] = 0x7FC0  # NaN
    write_tensors(model / "model.safetensors", tensors | {"model.embed_tokens.weight": (dtype, spoilt)})
    result = cli.run("generate", "--model", model, "--prompts-file", "-", "-m", 1, stdin='"a"\n"%"\n"b"\n')
    assert ["error" in json.loads(line) for line in result.stdout.split("\n")[:-1]] == [False, True, False]
    assert result.returncode == 1 and "1 of 3 requests failed" in result.stderr and "line 2" in result.stderr


def test_progress_goes_to_standard_error(cli, llama):
    command = ("generate", "--model", llama, "--prompts-file", "-", "-m", 2)
    assert "2 of 2" in cli.run(*command, stdin='"a"\n"b"').stderr
    assert cli.run(*command, "--verbose", "false", stdin='"a"\n"b"').stderr == ""


def test_a_reply_is_printed_while_later_ones_still_run(cli, llama, prompts):
    prompts.write_text('{"prompt": "a", "max_tokens": 1}\n"endless"\n')
    flags = ("--prompts-file", prompts, "-m", -1, "--ignore-eos", "--context-size", 10**6)
    with subprocess.Popen(
        cli.command("generate", "--model", llama, *flags), stdout=subprocess.PIPE
    ) as process:
        first = process.stdout.readline()
        running = process.poll() is None
        process.kill()
    assert json.loads(first)["index"] == 0 and running


def test_memory_does_not_grow_with_the_file(cli, llama, prompts):
    def peak_bytes(count):
        with prompts.open("w") as file:
            file.writelines(json.dumps({"id": f"{n:04000}", "prompt": "a"}) + "\n" for n in range(count))
        flags = ("--prompts-file", prompts, "-m", 1, "--ignore-chat-template", "--device", "cpu")
        with subprocess.Popen(
            cli.command("generate", "--model", llama, *flags), stdout=subprocess.PIPE
        ) as process:
            for expected in range(count):
                assert int(json.loads(process.stdout.readline())["id"]) == expected
                if expected == count - 500:  # The process is still there, as its output fills the pipe.
                    status = Path(f"/proc/{process.pid}/status").read_text()
        assert process.returncode == 0
        return int(re.search(r"VmHWM:\s+(\d+) kB", status)[1]) * 1024

    assert peak_bytes(20_000) - peak_bytes(2_000) < 40e6  # The files differ by 72 MB.
