"""Diffusion models behind the three APIs."""

import base64

import pytest

from model_files import read_json
from scripted import POISON
from scripted_diffusion import ENDLESS, make_masked
from serving import CHAT, COMPLETIONS, MESSAGES, RESPONSES, Server, user
from tool_model import CHAT_TOOL, CITIES, FUNCTION, MESSAGES_TOOL, RESPONSES_TOOL, SCHEMA, tool_model_flags

GEMMA, LLADA, NEMOTRON = FAMILIES = ("diffusion_gemma", "llada2_moe", "nemotron_labs_diffusion")
GREETINGS = {CHAT: {"messages": user("Hi")}, RESPONSES: {"input": "Hi"}, MESSAGES: {"messages": user("Hi")}}


@pytest.fixture(scope="module")
def families(treadle, diffusion_goldens):
    """Sends a request to one of the three, in diffusion mode."""
    models = [flag for name in FAMILIES for flag in ("--model", diffusion_goldens / name)]
    with Server(treadle, *models, "--threads", 1) as server:

        def post(family, path=CHAT, **fields):
            limit = {"max_output_tokens" if path == RESPONSES else "max_tokens": 40}
            usual = {"model": str(diffusion_goldens / family), "generation_mode": "diffusion", "seed": 1}
            return server.post(path, **GREETINGS.get(path, {}) | limit | usual | fields)

        yield post


@pytest.fixture(scope="module")
def masked(treadle, tmp_path_factory):
    """The model that tool_model.py describes, in blocks of 8."""
    folder = tmp_path_factory.mktemp("masked")
    flags = tool_model_flags(folder)
    make_masked(folder)
    with Server(treadle, *flags, "--block-length", 8, "--threads", 1) as server:
        yield server


def text_of(answer):
    assert answer.status == 200, answer.data
    return answer.json["choices"][0]["message"]["content"]


@pytest.mark.parametrize("name", [name + layout for name in FAMILIES for layout in ("", "_mlx")])
def test_request_fields_give_the_oracles_tokens(serve, diffusion_goldens, name):
    server = serve("--device", "reference", model=diffusion_goldens / name)
    for case in read_json(diffusion_goldens / name / "cases.json").values():
        if case["prompt"] is None:
            continue
        tokens, end, _ = map(case.pop, ("tokens", "end_token", "rows"))
        ended = tokens[-1] == end
        answer = server.ok(COMPLETIONS, **case, ignore_eos=True, stop_token_ids=[end] * (end >= 0))
        assert answer["usage"]["completion_tokens"] == len(tokens)
        assert answer["choices"][0]["finish_reason"] == ("stop" if ended else "length")
        assert (
            answer["choices"][0]["text"]
            == server.ok("/detokenize", tokens=tokens[: len(tokens) - ended])["prompt"]
        ), case


@pytest.mark.parametrize("family", FAMILIES)
def test_three_apis_give_one_text_whole_or_streamed(families, family):
    fields = {"temperature": 1, "block_length": 12, "ignore_eos": True}
    text = text_of(families(family, **fields))
    assert text != text_of(families(family, **fields, seed=2))
    assert text != text_of(families(family, **fields | {"block_length": 5}))
    assert families(family, RESPONSES, **fields).json["output"][0]["content"][0]["text"] == text
    assert families(family, MESSAGES, **fields).json["content"][0]["text"] == text

    fields["stream"] = True
    *chunks, last = families(family, **fields, stream_options={"include_usage": True}).chunks
    assert "".join(chunk["choices"][0]["delta"].get("content") or "" for chunk in chunks) == text
    assert last["usage"]["completion_tokens"] == 40
    events = families(family, RESPONSES, **fields).events
    assert "".join(one["delta"] for one in events if one["type"] == "response.output_text.delta") == text
    events = families(family, MESSAGES, **fields).events
    assert "".join(one["delta"]["text"] for one in events if one["type"] == "content_block_delta") == text
    assert events[-2]["usage"]["output_tokens"] == 40


@pytest.mark.parametrize("family", FAMILIES)
def test_seeded_choices_are_those_of_single_requests(families, family):
    prompts = ["The weaver presses the treadle" * count for count in (1, 9, 4)]
    fields = {"temperature": 1, "ignore_eos": True, "cache_prompt": False}
    together = families(family, COMPLETIONS, prompt=prompts, **fields).json["choices"]
    alone = [families(family, COMPLETIONS, prompt=one, **fields).json["choices"][0] for one in prompts]
    assert [choice["text"] for choice in together] == [choice["text"] for choice in alone]


@pytest.mark.parametrize("family", FAMILIES)
def test_a_repeated_prompt_comes_from_the_cache(families, family):
    first, second = (families(family, messages=user("It is raining there. " * 20)) for _ in range(2))
    usage = second.json["usage"]
    assert usage["prompt_tokens_details"]["cached_tokens"] >= usage["prompt_tokens"] - 64 > 0
    assert text_of(first) == text_of(second)


def test_images_reach_the_canvas_and_are_cached_by_content(families, diffusion_goldens):
    def ask(name):
        data = base64.b64encode((diffusion_goldens / GEMMA / name).read_bytes()).decode()
        image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}
        answer = families(
            GEMMA, messages=user([image, {"type": "text", "text": "What is it?"}]), ignore_eos=True
        )
        return text_of(answer), answer.json["usage"]["prompt_tokens_details"]["cached_tokens"]

    first, other, again = map(ask, ("image0.png", "image1.png", "image0.png"))
    assert first[0] == again[0] != other[0]
    assert again[1] > 64 > other[1]


def test_self_speculation_changes_only_the_timings(families):
    fields = {"temperature": 0.8, "ignore_eos": True}
    drafted = families(NEMOTRON, generation_mode="linear_speculative", **fields)
    assert text_of(drafted) == text_of(families(NEMOTRON, generation_mode=None, **fields))
    assert drafted.json["timings"]["draft_n"] > 0


def test_values_out_of_range_are_named(families):
    cases = [
        (LLADA, "block_length", [0, 257, 2000, 1.5, "8"]),
        (LLADA, "max_denoising_steps", [0, 10**12]),
        (LLADA, "threshold", [-0.1, 1.01, "high"]),
        (LLADA, "min_threshold", [-1, 2]),
        (LLADA, "editing_threshold", [-1, 1e300]),
        (LLADA, "num_to_transfer", [0]),
        (LLADA, "max_transfer_per_step", [0]),
        (LLADA, "max_post_steps", [-1]),
        (LLADA, "stability_steps", [-1]),
        (LLADA, "generation_mode", ["ar", "linear_speculative", 3]),
        (NEMOTRON, "generation_mode", ["fast", ""]),
        (NEMOTRON, "diffusion_sampler", ["entropy-bound"]),
        (GEMMA, "diffusion_sampler", ["native", 1]),
        (GEMMA, "block_length", [25]),
        (GEMMA, "diffusion_max_canvas_length", [0, 25]),
        (GEMMA, "diffusion_min_canvas_length", [0, 25]),
        (GEMMA, "diffusion_full_canvas", ["yes"]),
    ]
    for family, name, values in cases:
        for value in values:
            assert families(family, **{name: value}).error(400)["param"] == name, value
            for path in (RESPONSES, MESSAGES):
                answer = families(family, path, **{name: value})
                assert answer.status == 400 and name in answer.json["error"]["message"]


@pytest.mark.parametrize(
    ("family", "name", "fields"),
    [
        (LLADA, "response_format", {"response_format": {"type": "json_object"}}),
        (
            GEMMA,
            "response_format",
            {"response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": SCHEMA}}},
        ),
        (LLADA, "repetition_penalty", {"repetition_penalty": 1.1}),
        (GEMMA, "presence_penalty", {"presence_penalty": 0.5}),
        (NEMOTRON, "frequency_penalty", {"frequency_penalty": 0.5}),
        (LLADA, "logit_bias", {"logit_bias": {"5": 1}}),
        (LLADA, "logprobs", {"logprobs": True}),
        (LLADA, "thinking_budget", {"thinking_budget": 10}),
        (LLADA, "tool_choice", {"tools": [CHAT_TOOL], "tool_choice": "required"}),
        (LLADA, "tools", {"tools": [{"type": "function", "function": FUNCTION | {"strict": True}}]}),
        (LLADA, "diffusion_sampler", {"diffusion_sampler": "native"}),
        (GEMMA, "editing_threshold", {"editing_threshold": 0.5}),
        (NEMOTRON, "block_length", {"block_length": 8, "generation_mode": "ar"}),
        (NEMOTRON, "threshold", {"threshold": 0.5, "generation_mode": "linear_speculative"}),
        (NEMOTRON, "ar_weight", {"ar_weight": 0.5}),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(families, family, name, fields):
    error = families(family, **fields).error(400)
    assert error["param"].startswith(name) and name in error["message"]


@pytest.mark.parametrize(
    ("family", "name", "fields", "remedy"),
    [
        (
            GEMMA,
            "threshold",
            {"threshold": 0.5, "diffusion_sampler": "entropy-bound"},
            {"diffusion_sampler": None},
        ),
        (LLADA, "max_post_steps", {"max_post_steps": 3}, {"editing_threshold": 0.5}),
        (LLADA, "min_threshold", {"min_threshold": 0.6, "threshold": 0.5}, {"threshold": 0.7}),
        (NEMOTRON, "num_to_transfer", {"num_to_transfer": 2}, {"diffusion_sampler": "fixed"}),
    ],
)
def test_a_setting_that_others_leave_idle_gets_one_warning(
    serve, diffusion_goldens, family, name, fields, remedy
):
    server = serve("--generation-mode", "diffusion", model=diffusion_goldens / family)
    server.text(**fields | remedy)
    assert "no effect" not in server.log
    assert server.text(**fields) == server.text(**fields) == server.text(**fields | {name: None})
    assert server.log.count(f"{name} has no effect") == 1


def test_autoregressive_mode_honours_what_diffusion_refuses(families):
    fields = {"response_format": {"type": "json_object"}, "repetition_penalty": 1.1}
    assert text_of(families(NEMOTRON, generation_mode="ar", **fields)).lstrip().startswith("{")


def test_other_models_refuse_the_tunables(tiny):
    assert tiny.post(CHAT, messages=user("Hi"), block_length=8).error(400)["param"] == "block_length"


def test_flags_are_defaults_for_the_requests_that_denoise(serve, goldens, diffusion_goldens):
    folders = {
        "plain": goldens / "llama",
        "masked": diffusion_goldens / LLADA,
        "both": diffusion_goldens / NEMOTRON,
    }
    models = [word for name, folder in folders.items() for word in ("--model", folder, "--alias", name)]
    server = serve(*models, "--block-length", 3, model=None)
    for fields in ({"model": "masked"}, {"model": "both", "generation_mode": "dlm"}):
        assert (
            server.text(**fields)
            == server.text(**fields, block_length=3)
            != server.text(**fields, block_length=8)
        )
    assert server.text(model="both") == server.text(model="both", generation_mode="ar")
    assert server.complete(model="plain")["usage"]["completion_tokens"] == 8


def test_a_drafter_is_left_to_the_models_that_can_use_it(serve, goldens, diffusion_goldens):
    models = (
        "--model",
        diffusion_goldens / LLADA,
        "--model",
        diffusion_goldens / NEMOTRON,
        "--alias",
        "both",
    )
    server = serve(*models, "--draft-model", goldens / "llama", "--num-draft-tokens", 2, model=None)
    assert server.log.count("runs without the drafter") == 1
    assert server.complete()["timings"]["draft_n"] == 0 < server.complete(model="both")["timings"]["draft_n"]
    refused = server.post(COMPLETIONS, model="both", prompt="Hi", generation_mode="diffusion")
    assert "--draft-model" in refused.error(400)["message"]


def test_reasoning_and_calls_are_parsed_in_all_three_apis(masked):
    client = masked.client().with_options(timeout=60)
    choice = client.chat.completions.create(model="", messages=user("Hi"), tools=[CHAT_TOOL]).choices[0]
    assert (choice.message.reasoning_content, choice.message.content) == ("I should look.", "Checking.")
    assert choice.finish_reason == "tool_calls"
    arguments = [f'{{"city": "{city}"}}' for city in CITIES]
    assert [call.function.arguments for call in choice.message.tool_calls] == arguments

    with client.responses.stream(model="", input="Hi", tools=[RESPONSES_TOOL]) as stream:
        output = stream.get_final_response().output
    assert [item.type for item in output[:2]] == ["reasoning", "message"]
    assert [item.arguments for item in output[2:]] == arguments

    messages = masked.anthropic_client().messages
    with messages.stream(model="", max_tokens=99, messages=user("Hi"), tools=[MESSAGES_TOOL]) as stream:
        message = stream.get_final_message()
    assert [block.input["city"] for block in message.content if block.type == "tool_use"] == CITIES
    assert message.stop_reason == "tool_use"


@pytest.mark.parametrize(
    ("fields", "text", "tokens", "reason"),
    [
        ({"prompt": "\n"}, "At once.", 3, "stop"),
        ({"stop": "ld lo"}, "<think>I shou", 3, "stop"),
        ({"max_tokens": 2}, "<think>I should", 2, "length"),
    ],
)
def test_a_reply_is_cut_inside_a_block(masked, fields, text, tokens, reason):
    answer = masked.ok(COMPLETIONS, **{"prompt": "Hi"} | fields)
    assert (answer["choices"][0]["text"], answer["choices"][0]["finish_reason"]) == (text, reason)
    assert answer["usage"]["completion_tokens"] == tokens


def test_a_client_that_leaves_stops_its_block(masked):
    before = masked.get("/metrics").json["summary"]["generated_tokens_total"]
    with masked.start(prompt="Hi", **ENDLESS):
        masked.wait_for(running=1)
    masked.wait_for(running=0)
    assert masked.get("/metrics").json["summary"]["generated_tokens_total"] == before


def test_a_failed_block_leaves_the_server_sound(masked):
    assert "not finite" in masked.post(COMPLETIONS, prompt=POISON).error(500)["message"]
    assert masked.ok(COMPLETIONS, prompt="\n")["choices"][0]["text"] == "At once."
