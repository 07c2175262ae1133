"""The Python package's ways of generating, against the command line and each other."""

import copy
import json

import numpy as np
import pytest

import treadle
from model_files import edit_json, read_json, write_adapter
from scripted import write_scripted_model
from treadle import batch_generate, generate, load, stream_generate
from treadle.generate import generate_step
from treadle.models.cache import load_prompt_cache, make_prompt_cache, save_prompt_cache, trim_prompt_cache
from treadle.sample_utils import make_logits_processors, make_sampler

HELLO = [{"role": "user", "content": "Hello"}]


def tokens_of(loaded, prompt="The loom", max_tokens=24, **options):
    return [response.token for response in stream_generate(*loaded, prompt, max_tokens, **options)]


def test_every_form_of_a_prompt_gets_the_command_lines_answer(cli, folder, loaded):
    _, tokenizer = loaded
    ids = tokenizer.apply_chat_template(HELLO, add_generation_prompt=True)
    text = tokenizer.apply_chat_template(HELLO, add_generation_prompt=True, tokenize=False)
    expected = cli.reply(folder, "--prompt", "Hello", "-m", 20, "--device", "cpu")
    for prompt in (HELLO, ids, np.array(ids), text, str(text)):
        assert generate(*loaded, prompt, max_tokens=20) == expected


def test_sampling_is_the_engines(cli, folder, loaded):
    flags = "--temp 1.5 --top-p 0.9 --seed 3 --repetition-penalty 1.4 --repetition-context-size 20 -m 30"
    expected = cli.reply(folder, "--prompt", "Hello", "--device", "cpu", *flags.split())
    sampling = {"sampler": make_sampler(1.5, 0.9), "logits_processors": make_logits_processors(None, 1.4)}
    assert generate(*loaded, HELLO, max_tokens=30, seed=3, **sampling) == expected
    assert generate(*loaded, HELLO, max_tokens=30, seed=4, **sampling) != expected


def test_numpys_seed_repeats_a_script(loaded):
    def script(seed):
        np.random.seed(seed)
        return [tokens_of(loaded, sampler=make_sampler(1.5), ignore_eos=True) for _ in range(2)]

    first, second = script(0)
    assert first != second and [first, second] == script(0) != script(1)


def test_steps_go_past_the_end_and_none_only_fills_a_cache(loaded):
    model, tokenizer = loaded
    steps = list(generate_step(np.array([4, 5, 6]), model, max_tokens=4))
    expected = tokens_of(loaded, [4, 5, 6], 4, ignore_eos=True)
    assert [token for token, _ in steps] == [logprobs.argmax() for _, logprobs in steps] == expected
    assert len(list(generate_step([4], model, max_tokens=3, logit_bias={tokenizer.eos_token_id: 100}))) == 3
    cache = make_prompt_cache(model)
    assert list(generate_step([4, 5], model, max_tokens=0, prompt_cache=cache)) == []
    assert tokens_of(loaded, [6], 4, ignore_eos=True, prompt_cache=cache) == expected


@pytest.mark.parametrize(
    ("options", "text", "count", "reason"),
    [
        ({}, "One, two 🦀", 5, "stop"),
        ({"max_tokens": 2}, "One, two", 2, "length"),
        ({"stop": "tw"}, "One, ", 2, "stop"),
        ({"stop": ["two!"], "max_tokens": 2}, "One, two", 2, "length"),
        ({"choices": ["One,"]}, "One,", 2, "stop"),
    ],
)
def test_there_is_one_response_a_token_and_the_last_has_the_reason(tmp_path, options, text, count, reason):
    write_scripted_model(tmp_path, ["One,", " two", b" \xf0\x9f", b"\xa6\x80"])
    responses = list(stream_generate(*load(tmp_path), "Go", **options))
    assert "".join(response.text for response in responses) == text
    assert [response.generation_tokens for response in responses] == list(range(1, count + 1))
    assert [response.finish_reason for response in responses] == [None] * (count - 1) + [reason]


def test_a_full_context_ends_the_reply(folder):
    responses = list(stream_generate(*load(folder, context_size=8), [4, 5, 6], -1, ignore_eos=True))
    assert [response.finish_reason for response in responses] == [None] * 4 + ["length"]


def test_an_answer_loses_only_the_space_that_sentencepiece_adds(tmp_path):
    write_scripted_model(tmp_path, [" Yes", " indeed"], byte_fallback=True)
    decoder = read_json(tmp_path / "tokenizer.json")["decoder"]
    decoder["decoders"].append({"type": "Strip", "content": " ", "start": 1, "stop": 0})
    edit_json(tmp_path / "tokenizer.json", decoder=decoder)
    model, tokenizer = load(tmp_path, chat_template="[{{ messages[0].content }}]")
    assert generate(model, tokenizer, tokenizer.apply_chat_template(HELLO)) == "Yes indeed"
    assert generate(model, tokenizer, "Hello") == " Yes indeed"


def test_logprobs_are_the_whole_distribution(loaded):
    for response in stream_generate(*loaded, HELLO, 5, top_logprobs=2):
        assert np.exp(response.logprobs).sum() == pytest.approx(1, abs=1e-5)
        assert response.logprobs[response.token].item() == pytest.approx(response.logprob, abs=1e-5)
        assert list(response.top_logprobs) == np.argsort(-response.logprobs)[:2].tolist()


def test_verbose_prints_the_text_and_the_figures(loaded, capsys):
    text = generate(*loaded, [4, 5], verbose=True, max_tokens=3)
    assert capsys.readouterr().out.startswith(f"==========\n{text}\n==========\nPrompt: 2 tokens, ")


def test_standard_processors_do_the_same_in_python_as_in_the_engine(loaded):
    processors = make_logits_processors({7: 3.0}, 1.5, 4, 0.5, None, 0.7, 8)
    in_engine = tokens_of(loaded, logits_processors=processors)
    assert in_engine == tokens_of(loaded, logits_processors=[*processors, lambda _, logits: logits])
    assert in_engine != tokens_of(loaded)


def test_a_standard_sampler_can_be_called():
    logprobs = np.log(np.tile(np.float32([0.1, 0.5, 0.15, 0.25]), (300, 1)))
    np.random.seed(0)
    for settings, tokens in [
        ({"temp": 0}, {1}),
        ({}, {0, 1, 2, 3}),
        ({"top_k": 2}, {1, 3}),
        ({"top_p": 0.8}, {1, 2, 3}),
        ({"min_p": 0.9, "min_tokens_to_keep": 2}, {1, 3}),
        ({"xtc_probability": 1, "xtc_threshold": 0.12, "xtc_special_tokens": [3]}, {0, 2, 3}),
    ]:
        assert set(make_sampler(**{"temp": 1} | settings)(logprobs)) == tokens


def test_custom_processors_and_samplers_see_the_tokens_and_choose(loaded):
    def count_up(tokens, logits):
        assert logits.shape == (1, 320)
        return np.where(np.arange(320) == tokens[-1] + 1, 100, logits)

    assert tokens_of(loaded, [10, 20], 3, logits_processors=[count_up]) == [21, 22, 23]
    worst = int(loaded[0].next_logits([[10, 20]])[0].argmin())
    assert tokens_of(loaded, [10, 20], 1, sampler=lambda logprobs: logprobs.argmin(axis=-1)) == [worst]


def test_a_processor_must_leave_a_token(loaded):
    with pytest.raises(ValueError, match="left no token"):
        generate(*loaded, "The loom", logits_processors=[lambda _, logits: logits - np.inf])


def test_a_batch_answers_each_prompt_as_alone(loaded):
    prompts, limits = ["The loom", [4, 5, 6], HELLO], [5, 9, 7]
    processors = [None, make_logits_processors({9: 50}), [lambda _, logits: -logits]]
    batch = batch_generate(
        *loaded,
        prompts,
        None,
        limits,
        return_token_ids=True,
        return_logprobs=True,
        logits_processors=processors,
    )
    for place, (prompt, limit, own) in enumerate(zip(prompts, limits, processors, strict=True)):
        alone = list(stream_generate(*loaded, prompt, limit, logits_processors=own, top_logprobs=0))
        assert batch.texts[place] == "".join(response.text for response in alone)
        assert batch.token_ids[place] == [response.token for response in alone]
        assert batch.logprobs[place] == [response.logprob for response in alone]
    assert batch.stats.generation_tokens == 21 and batch.stats.generation_tps > 0
    assert batch_generate(*loaded, []).texts == []


def test_a_prompt_cache_goes_on_where_it_stopped(folder, loaded, tmp_path):
    cache = make_prompt_cache(loaded[0])
    history = [5] * 70 + tokens_of(loaded, [5] * 70, prompt_cache=cache)
    save_prompt_cache(tmp_path / "saved", cache, {"by": "me"})
    expected = tokens_of(loaded, [*history, 8], use_cache=False)
    assert tokens_of(loaded, [8], prompt_cache=copy.deepcopy(cache)) == expected
    batch = batch_generate(*loaded, [[8]], [cache], 24, return_prompt_caches=True)
    assert batch.caches[0].tokens == [*history, 8, *expected]
    assert trim_prompt_cache(cache, 4) == 4 and cache.tokens == history[:-4]

    saved, metadata = load_prompt_cache(tmp_path / "saved", return_metadata=True)
    responses = list(stream_generate(*load(folder, device="cpu"), [8], 24, prompt_cache=saved))
    assert [response.token for response in responses] == expected and metadata == {"by": "me"}
    assert responses[-1].usage.cached_tokens == len(history)


def test_settings_of_loading_may_come_with_a_call(folder, loaded):
    with pytest.warns(UserWarning, match="second copy of the model is loaded for draft_model"):
        responses = list(stream_generate(*loaded, "The loom", 24, loaded[0], num_draft_tokens=3))
    assert [response.token for response in responses] == tokens_of(loaded)
    assert sum(response.from_draft for response in responses) == responses[-1].usage.accepted_drafts > 0
    rolling = load(folder, device="cpu", max_kv_size=8)
    with pytest.warns(UserWarning, match="max_kv_size"):
        assert tokens_of(loaded, max_kv_size=8) == tokens_of(rolling, max_kv_size=8) != tokens_of(loaded)


def test_an_adapter_is_used_unless_another_is_named(goldens, tmp_path):
    adapter = write_adapter(tmp_path / "adapter")
    base = tokens_of(load(goldens / "llama"))
    tuned = load(goldens / "llama", adapter_path=adapter)
    named = load(goldens / "llama", adapters={"tuned": adapter})
    assert tokens_of(tuned) == tokens_of(named, adapter="tuned") != base
    assert tokens_of(tuned, adapter="") == tokens_of(named) == base


def test_a_schema_shapes_the_answer(loaded):
    schema = {"type": "array", "items": {"enum": ["warp", "weft"]}, "minItems": 2, "maxItems": 2}
    for form in (schema, json.dumps(schema)):
        answer = json.loads(generate(*loaded, HELLO, json_schema=form))
        assert len(answer) == 2 and set(answer) <= {"warp", "weft"}


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"temp": 1}, TypeError, "unexpected keyword argument 'temp'"),
        ({"max_tokens": "9"}, TypeError, "max_tokens cannot be '9'"),
        ({"max_tokens": 0}, ValueError, "max_tokens must not be 0"),
        ({"sampler": make_sampler(1, 1.5)}, treadle.InvalidInputError, "top_p must be from 0 to 1"),
        ({"sampler": make_sampler(1), "top_k": 2}, ValueError, "top_k cannot be given together"),
        ({"sampler": np.argmax, "seed": 2}, ValueError, "seed cannot be given together"),
        ({"sampler": lambda _: -1}, ValueError, "must return a token below 320"),
        ({"logits_processors": [lambda *_: None]}, ValueError, "must return 320 logits"),
        ({"logits_processors": [lambda *_: 1 / 0]}, ZeroDivisionError, "division"),
        ({"regex": "a", "choices": ["a"]}, ValueError, "only one of"),
        ({"prompt": ""}, ValueError, "prompt is empty"),
        ({"prompt": [320]}, ValueError, "ids run from 0 to 319"),
        ({"prompt": [5] * 3000}, treadle.ContextOverflowError, "prompt is too long"),
        ({"prompt": [5], "image": b"x"}, ValueError, "not token ids"),
        ({"image": b"x"}, ValueError, "takes no images"),
    ],
)
def test_a_mistake_is_named_and_the_model_goes_on(loaded, options, error, message):
    with pytest.raises(error, match=message):
        generate(*loaded, **{"prompt": "The loom"} | options)
    assert len(tokens_of(loaded, max_tokens=2)) == 2
