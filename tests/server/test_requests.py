"""Each field of a request is honoured or refused by name."""

import pytest

from serving import CHAT, COMPLETIONS, user

TOOL = {"type": "function", "function": {"name": "f", "parameters": {"z": {"properties": {"b": 1, "a": 2}}}}}
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,"}}
BAD_ANYWHERE = {
    "model": [7],
    "stream": ["yes"],
    "stream_options": [True],
    "temperature": [-1, "hot", 1e300, float("nan")],
    "top_p": [1.5],
    "top_k": [-2, 1.5],
    "min_p": [2],
    "repetition_penalty": [-1],
    "presence_penalty": [[], float("inf")],
    "frequency_context_size": [-1],
    "xtc_threshold": [0.9],
    "seed": ["x", 0.5],
    "n": [0, 129, True],
    "best_of": [2],
    "max_tokens": [0, "many", 1.5],
    "max_completion_tokens": [0],
    "stop": [3, "", [""], ["x" * 20_000]],
    "stop_token_ids": [[320]],
    "logit_bias": [{"x": 1}, {"320": 1}, {"1": "a"}, [1]],
    "logprobs": ["all"],
    "top_logprobs": [21, -1],
    "suffix": ["tail"],
    "response_format": ["text"],
    "regex": ["(", 5],
    "guided_choice": [[], "a"],
    "guided_json": ["{", {"if": {}}],
    "thinking_budget": [-2, "long"],
    "adapters": ["adapter"],
    "draft_model": ["draft"],
    "typical_p": [0.5],
}
BAD_CHATS = [
    ({"messages": None}, "messages"),
    ({"messages": []}, "messages"),
    ({"messages": ["hi"]}, "messages[0]"),
    ({"messages": [{"content": "hi"}]}, "messages[0].role"),
    ({"messages": [{"role": "wizard", "content": "hi"}]}, "messages[0].role"),
    ({"messages": user(5)}, "messages[0].content"),
    ({"messages": user([IMAGE])}, "messages[0].content[0]"),
    ({"messages": user([{"type": "text"}])}, "messages[0].content[0].text"),
    ({"tool_choice": "required"}, "tool_choice"),
    ({"tools": [TOOL], "tool_choice": "always"}, "tool_choice"),
    ({"tools": [TOOL], "tool_choice": {"type": "function", "function": {"name": "g"}}}, "tool_choice"),
    ({"tools": [TOOL], "tool_choice": {"type": "allowed_tools"}}, "tool_choice"),
    ({"tools": [TOOL], "parallel_tool_calls": 0}, "parallel_tool_calls"),
    ({"tools": [{"function": {"name": "f", "strict": "yes"}}]}, "tools[0].function.strict"),
    ({"thinking": {"type": "deep"}}, "thinking.type"),
    ({"logprobs": False, "top_logprobs": 2}, "top_logprobs"),
    ({"chat_template_kwargs": {"messages": []}}, "chat_template_kwargs"),
    ({"reasoning_effort": "great"}, "reasoning_effort"),
    ({"echo": True}, "echo"),
]


def assert_refused(answer, field):
    error = answer.error(400)
    assert (error["param"], error["type"]) == (field, "invalid_request_error")
    assert field in error["message"]


@pytest.mark.parametrize("field", BAD_ANYWHERE)
def test_a_bad_field_is_named(tiny, field):
    for value in BAD_ANYWHERE[field]:
        assert_refused(tiny.post(CHAT, **{"messages": user("Hi"), "stream": True, field: value}), field)
        assert_refused(tiny.post(COMPLETIONS, prompt="Hi", **{field: value}), field)


@pytest.mark.parametrize(("fields", "name"), BAD_CHATS)
def test_a_bad_chat_is_named(tiny, fields, name):
    assert_refused(tiny.post(CHAT, **{"messages": user("Hi")} | fields), name)


@pytest.mark.parametrize("prompt", [None, "", [], 5, [320], [-1], [1, "a"], [1.5], ["a"] * 2049])
def test_a_bad_prompt_is_named(tiny, prompt):
    assert_refused(tiny.post(COMPLETIONS, prompt=prompt), "prompt")


def test_one_bad_prompt_queues_none(serve):
    server = serve()
    assert_refused(server.post(COMPLETIONS, prompt=["a", ""]), "prompt[1]")
    assert "request 2 of 2" in server.post(COMPLETIONS, prompt=[[5], [5] * 3000]).error(400)["message"]
    assert server.get("/cache/stats").json["lookups_miss"] == 0


def test_null_unknown_and_harmless_fields_change_nothing(tiny):
    fields = dict.fromkeys(BAD_ANYWHERE.keys() - {"max_tokens", "temperature", "seed"})
    fields |= {"user": "u", "novel": [1], "response_format": {"type": "text"}, "best_of": 1, "top_k": -1}
    assert tiny.text(**fields) == tiny.text()


@pytest.mark.parametrize(
    "fields",
    [
        {"temperature": 0.5},
        {"seed": 2**64 - 5000},
        {"logit_bias": {"70": 100}},
        {"repetition_penalty": 0.01},
        {"presence_penalty": -50},
        {"frequency_penalty": -50},
    ],
)
def test_sampling_fields_change_the_text(tiny, fields):
    assert tiny.text(**fields) == tiny.text(**fields) != tiny.text()


@pytest.mark.parametrize("fields", [{"top_k": 1}, {"top_p": 0.001}, {"min_p": 1}])
def test_narrow_filters_give_the_greedy_text(tiny, fields):
    assert tiny.text(**fields) == tiny.text(temperature=0) != tiny.text()


def test_a_penalty_window_reaches_into_the_prompt(tiny):
    assert tiny.text("xxx", max_tokens=1, presence_penalty=-99, presence_context_size=1) == "x"


def test_seeded_choices_differ_and_repeat(tiny):
    def texts(**fields):
        return [choice["text"] for choice in tiny.complete(temperature=2, max_tokens=16, **fields)["choices"]]

    assert texts(n=4, seed=1) == texts(n=4, seed=1)
    assert (
        len({*texts(n=4, seed=1), *texts(n=4, seed=2), *texts(n=2, seed=None), *texts(n=2, seed=None)}) == 12
    )
    assert texts(seed=1) == texts(n=4, seed=1)[:1]


def test_prompt_lists_and_choices_are_indexed_in_order(tiny):
    prompts = ["The weaver", "She beats"]
    ids = [tiny.ok("/tokenize", prompt=prompt)["tokens"] for prompt in prompts]
    expected = [prompt + tiny.text(prompt, temperature=0) for prompt in prompts for _ in range(2)]
    for given in (prompts, ids):
        answer = tiny.complete(given, n=2, echo=True, temperature=0)
        assert [(choice["index"], choice["text"]) for choice in answer["choices"]] == list(
            enumerate(expected)
        )
        assert (answer["usage"]["prompt_tokens"], answer["usage"]["completion_tokens"]) == (
            sum(map(len, ids)),
            32,
        )


def test_a_stream_of_several_choices(tiny):
    fields = {"messages": user("Hi"), "n": 3, "seed": 5, "temperature": 1, "max_tokens": 30}
    whole = tiny.ok(CHAT, **fields)
    *chunks, last = tiny.post(CHAT, stream=True, stream_options={"include_usage": True}, **fields).chunks
    assert {(chunk["id"], chunk["object"]) for chunk in chunks} == {(last["id"], "chat.completion.chunk")}
    assert last["choices"] == [] and last["usage"]["total_tokens"] == whole["usage"]["total_tokens"]
    assert last["timings"]["predicted_n"] == whole["usage"]["completion_tokens"]
    for choice in whole["choices"]:
        parts = [chunk["choices"][0] for chunk in chunks if chunk["choices"][0]["index"] == choice["index"]]
        assert [part["delta"].get("role") for part in parts] == ["assistant"] + [None] * (len(parts) - 1)
        assert "".join(part["delta"].get("content", "") for part in parts) == choice["message"]["content"]
        assert parts[-1]["finish_reason"] == choice["finish_reason"]


def test_logprobs_come_before_bias_penalties_and_temperature(tiny):
    def first(**fields):
        answer = tiny.ok(CHAT, messages=user("Hi"), max_tokens=1, logprobs=True, top_logprobs=20, **fields)
        return answer["choices"][0]["logprobs"]["content"][0]

    plain = first()
    unlikely = plain["top_logprobs"][-1]
    forced = first(logit_bias={unlikely["id"]: 100}, temperature=0.5, top_k=1, repetition_penalty=2)
    assert (forced["logprob"], forced["top_logprobs"]) == (unlikely["logprob"], plain["top_logprobs"])


def test_echo_scores_a_cached_prompt_as_it_was_generated(tiny):
    prompt = list(range(10, 90))
    made = tiny.complete(prompt, logprobs=1, max_tokens=1, logit_bias={"70": 100})["choices"][0]["logprobs"]
    fields = {"prompt": [*prompt, 70], "echo": True, "logprobs": 1}
    answer = tiny.ok(COMPLETIONS, max_tokens=0, **fields)
    scored = answer["choices"][0]["logprobs"]
    assert answer["usage"]["completion_tokens"] == 0
    assert {len(values) for values in scored.values()} == {81}
    assert scored["token_logprobs"][0] is None and scored["top_logprobs"][0] is None
    assert all(scored[key][-1:] == made[key] for key in ("tokens", "token_logprobs", "top_logprobs"))

    whole = tiny.ok(COMPLETIONS, max_tokens=5, **fields)["choices"][0]
    parts = [
        chunk["choices"][0] for chunk in tiny.post(COMPLETIONS, max_tokens=5, stream=True, **fields).chunks
    ]
    assert "".join(part["text"] for part in parts) == whole["text"]
    assert {key: [value for part in parts for value in part["logprobs"][key]] for key in scored} == whole[
        "logprobs"
    ]


def test_context_overflow_is_exact_and_comes_before_the_stream(serve):
    server = serve("--context-size", 300)
    error = server.post(COMPLETIONS, prompt=[5] * 300, stream=True).error(400)
    assert (error["code"], error["param"]) == ("context_length_exceeded", "prompt")
    assert error["message"].startswith("prompt is too long: 300 tokens > 299 maximum")
    assert server.complete([5] * 299)["usage"]["completion_tokens"] == 1
    for limit in (None, -1, 64000, 10**30):
        answer = server.complete([5] * 10, max_tokens=limit)
        assert (answer["usage"]["completion_tokens"], answer["choices"][0]["finish_reason"]) == (
            290,
            "length",
        )


def test_max_kv_size_is_strict(serve):
    server = serve("--max-kv-size", 50)
    error = server.post(COMPLETIONS, prompt=[5] * 40, max_tokens=11, stream=True).error(400)
    assert error["code"] == "context_length_exceeded" and "51 tokens > 50" in error["message"]
    for limit in (10, None):
        assert server.complete([5] * 40, max_tokens=limit)["usage"]["total_tokens"] == 50


def test_flags_and_variables_set_defaults(serve, tiny):
    env = {"TREADLE_MAX_TOKENS": "5", "TREADLE_TEMP": "0.1", "TREADLE_TOP_LOGPROBS_K": "3"}
    server = serve("--temp", 2, "--seed", 9, env=env)
    assert server.text(max_tokens=None, temperature=None, seed=None) == tiny.text(
        max_tokens=5, temperature=2, seed=9
    )
    assert server.text(logprobs=3) == tiny.text()
    assert_refused(server.post(COMPLETIONS, prompt="a", logprobs=4), "logprobs")


def test_template_variables_are_layered(serve):
    template = "{{ a }} {{ b }} {{ enable_thinking }} {{ reasoning_effort }}"
    server = serve(
        "--chat-template", template, "--chat-template-args", '{"a": 1, "b": 2}', "--enable-thinking"
    )

    def rendered(**fields):
        return server.ok("/apply-template", messages=user("Hi"), **fields)["prompt"]

    assert rendered(chat_template_kwargs={"b": 3}) == "1 3 True "
    assert rendered(enable_thinking=False) == "1 2 False "
    assert rendered(reasoning_effort="none") == "1 2 False low"  # The lowest level that the template knows.
    assert rendered(reasoning_effort="low") == "1 2 True low"


def test_a_peers_field_without_effect_is_logged(serve):
    server = serve()
    server.complete(max_pixels=100)
    assert "field 'max_pixels' is not supported" in server.log


def test_a_templates_refusal_is_a_400(serve):
    server = serve("--chat-template", "{{ raise_exception('roles must alternate') }}")
    for path in (CHAT, "/apply-template"):
        error = server.post(path, messages=user("Hi")).error(400)
        assert error["param"] == "messages" and "roles must alternate" in error["message"]


def test_tools_and_past_calls_reach_the_template_whole(tiny):
    calls = [{"function": {"name": "f", "arguments": text}} for text in ('{"y":1,"x":2}', '{"path":"a')]
    messages = [*user("Hi"), {"role": "assistant", "content": None, "tool_calls": calls}]
    prompt = tiny.ok("/apply-template", messages=messages, tools=[TOOL])["prompt"]
    assert '{"properties": {"b": 1, "a": 2}}' in prompt and '"arguments": {"y": 1, "x": 2}' in prompt
    assert tiny.ok("/apply-template", messages=messages, tools=[TOOL], tool_choice="none")["prompt"] == prompt


def test_tokenizer_routes(tiny):
    text = "<|im_start|>The loom 🦀"
    tokens = tiny.ok("/tokenize", prompt=text, add_special_tokens=False)["tokens"]
    assert tokens[0] == 1 and tiny.ok("/detokenize", tokens=tokens) == {"prompt": text}
    assert_refused(tiny.post("/detokenize", tokens=[320]), "tokens")
    assert_refused(tiny.post("/tokenize"), "prompt")
    info = tiny.get("/tokenizer_info").json
    assert (info["eos_token"], info["pad_token"]) == ("<|im_end|>", "<|endoftext|>")
    assert "add_generation_prompt" in info["chat_template"]
