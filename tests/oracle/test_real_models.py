"""Real weights, against transformers in float32. Run with -s to see the figures."""

import re
from pydoc_data.topics import topics

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

PROMPTS = [
    "Explain how a loom turns thread into cloth.",
    "Write a short story about a lighthouse keeper who is afraid of the dark.",
    "What is the difference between weather and climate?",
    "Write a Python function that reverses the words of a sentence.",
    "List the planets in order, with one fact about each.",
    "A train covers 240 km in 3 hours. How far does it go in 5.5 hours?",
    "Translate into French: The library opens at nine, except on Sundays.",
    "¿Por qué el cielo es azul?",
    "Erkläre kurz, wie ein Kühlschrank funktioniert.",
    "请用三句话介绍一下长城。",
    "Give me a recipe for pancakes 🥞 without eggs.",
    "Summarise the causes of the First World War.",
    'Fix this JSON:\n{"name": "Ada",\n\t"age": 36,,}',
    "Draft a polite email that asks a landlord to mend the heating.",
    "Why do we have leap years?",
    "Write a poem about rain on a tin roof.",
    "SELECT name FROM users WHERE  -- finish the query and explain it",
    "Compare cats and dogs as pets for a small flat.",
    "  How does binary search work?  ",
    "Plan a three-day walking trip in the mountains.",
]
NEW_TOKENS = 64
# The reference manual of Python, which every installation has.
TEXT = topics["execmodel"] + topics["exceptions"] + topics["objects"]
ROW, ROWS = 512, 2
CUT = ("--sequence-length", ROW, "--num-samples", ROWS)


def load(folder):
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    return model, AutoTokenizer.from_pretrained(folder, padding_side="left")


@pytest.fixture(scope="module")
def kernel_sets(cli):
    return re.search(r"Kernel sets: +(.*)", cli.output("info"))[1].split(", ")


@pytest.fixture(params=["real_model", "real_gpt2"])
def folder(request):
    return request.getfixturevalue(request.param)


def test_greedy_output_on_the_reference_back_end(cli, folder):
    model, tokenizer = load(folder)
    tokenizer.pad_token = tokenizer.eos_token
    texts = PROMPTS
    if tokenizer.chat_template:
        chats = [[{"role": "user", "content": prompt}] for prompt in PROMPTS]
        texts = tokenizer.apply_chat_template(chats, add_generation_prompt=True, tokenize=False)
    inputs = tokenizer(texts, padding=True, return_tensors="pt")
    model.generation_config.eos_token_id = None
    expected = model.generate(**inputs, do_sample=False, max_new_tokens=NEW_TOKENS, pad_token_id=0)

    results = cli.batch(folder, PROMPTS, "--device", "reference", "--ignore-eos", "-m", NEW_TOKENS)
    assert [result["prompt_tokens"] for result in results] == inputs.attention_mask.sum(1).tolist()
    assert [result["token_ids"] for result in results] == expected[:, inputs.input_ids.shape[1] :].tolist()


def test_perplexity_of_each_kernel_set(cli, folder, kernel_sets):
    model, tokenizer = load(folder)
    rows = torch.tensor(tokenizer(TEXT).input_ids[: ROWS * ROW]).reshape(ROWS, ROW)
    with torch.no_grad():
        expected = model(rows, labels=rows).loss.exp().item()
    for kernels in kernel_sets:
        found = cli.scores(folder, TEXT, *CUT, "--device", "cpu", "--kernels", kernels)["perplexity"]
        print(f"{kernels}: perplexity {found:.4f}, {found / expected - 1:+.4%} from {expected:.4f}")
        assert found == pytest.approx(expected, rel=0.005)


def test_int8_activations_cost_a_tenth_of_4_bit_weights(cli, real_model, tmp_path):
    def divergence(*flags):
        return cli.scores(packed, TEXT, *CUT, "--device", "cpu", *flags)["kl_divergence"]

    packed = cli.convert(real_model, tmp_path / "packed", "-q")
    activations = divergence("--reference-device", "reference")
    weights = divergence("--reference-model", real_model) - activations
    print(f"KL divergence: {weights:.5f} from 4-bit weights, {activations:.5f} from int8 activations")
    assert 0 < activations <= weights / 10
