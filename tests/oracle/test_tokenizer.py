"""Ids and decoded text equal those of Hugging Face `tokenizers` and transformers."""

import json
import os
import random
import subprocess
import unicodedata
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download
from tokenizer_styles import STYLES, byte_level, train
from tokenizer_texts import SENTENCES, VARIED_CHARACTERS, corpus, in_contexts, random_strings
from tokenizers import Regex, Tokenizer, models, normalizers
from tokenizers import pre_tokenizers as pre

ROOT = Path(__file__).resolve().parents[2]
PUBLISHED = [
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "openai-community/gpt2",
    "FacebookAI/roberta-base",
    "openai/whisper-tiny",
]
BEHAVIORS = ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]
# `tokenizers` has older tables for punctuation and accents than for patterns; see docs/tokenizer.md.
OLD_CHARACTERS = [c for c in VARIED_CHARACTERS if unicodedata.ucd_3_2_0.category(c) != "Cn" and c != "\u166d"]


@pytest.fixture(scope="module")
def ask():
    program = ROOT / (os.environ.get("TREADLE_BUILD") or "build") / "tokenizer_driver"
    with subprocess.Popen([program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as driver:

        def exchange(**request):
            driver.stdin.write(json.dumps(request).encode() + b"\n")
            driver.stdin.flush()
            reply = json.loads(driver.stdout.readline())
            assert not isinstance(reply, dict) or "error" not in reply, reply
            return reply

        yield exchange


@pytest.fixture(scope="module")
def texts():
    return corpus()


@pytest.fixture
def load(ask, tmp_path):
    """Gives both implementations the same tokenizer.json, and returns the oracle."""

    def load_both(document):
        (tmp_path / "tokenizer.json").write_text(json.dumps(document))
        ask(load=str(tmp_path))
        return Tokenizer.from_file(str(tmp_path / "tokenizer.json"))

    return load_both


def check_encoding(ask, oracle, texts, special=False):
    expected = [encoding.ids for encoding in oracle.encode_batch_fast(texts, add_special_tokens=special)]
    actual = ask(encode=texts, special=special)
    wrong = [case for case in zip(texts, actual, expected, strict=True) if case[1] != case[2]]
    if wrong:
        text, ours, theirs = min(wrong, key=lambda case: len(case[0]))
        ours, theirs = ([oracle.id_to_token(token) for token in ids] for ids in (ours, theirs))
        pytest.fail(f"{len(wrong)} texts differ, such as {text!a}:\n{ours}\ninstead of\n{theirs}")
    return expected


def check_decoding(ask, oracle, sequences):
    for special in (True, False):
        expected = oracle.decode_batch(sequences, skip_special_tokens=not special)
        for ours, theirs in zip(ask(decode=sequences, special=special), expected, strict=True):
            assert ours == theirs


def check_everything(ask, oracle, texts):
    check_decoding(ask, oracle, check_encoding(ask, oracle, texts))
    check_encoding(ask, oracle, ["", *SENTENCES], special=True)
    # Runs of fallback bytes that are not UTF-8 are decoded differently; see docs/tokenizer.md.
    ids = sorted(i for token, i in oracle.get_vocab().items() if not token.startswith("<0x"))
    generator = random.Random(0)
    check_decoding(ask, oracle, [generator.choices(ids, k=6) for _ in range(2000)])


def revealing(pre_tokenizer=None, normalizer=None):
    """A tokenizer whose ids spell out the normalised bytes and mark the end of every word."""
    alphabet = sorted(pre.ByteLevel.alphabet())
    vocab = {token: i for i, token in enumerate(alphabet + [letter + "</w>" for letter in alphabet])}
    tokenizer = Tokenizer(models.BPE(vocab, [], end_of_word_suffix="</w>"))
    tokenizer.pre_tokenizer = byte_level(pre_tokenizer) if pre_tokenizer else byte_level()
    tokenizer.normalizer = normalizer
    return json.loads(tokenizer.to_str())


@pytest.mark.parametrize("model_id", PUBLISHED)
def test_published_tokenizer(ask, texts, model_id):
    from transformers import AutoTokenizer

    try:
        folder = snapshot_download(model_id, allow_patterns=["*token*.json", "config.json"])
    except OSError as error:
        if os.environ.get("TREADLE_REQUIRE_REAL_MODELS") == "1":
            raise
        pytest.skip(f"{model_id} is not available: {error}")
    facts = ask(load=folder)
    combined = AutoTokenizer.from_pretrained(folder)
    assert facts["size"] == len(combined)
    assert (facts["bos"], facts["eos"]) == (combined.bos_token_id, combined.eos_token_id)
    check_everything(ask, Tokenizer.from_file(f"{folder}/tokenizer.json"), texts + random_strings(10000))


@pytest.mark.parametrize("name", STYLES)
def test_trained_style(ask, load, texts, name):
    document = train(STYLES[name], [text[:600] for text in texts] + random_strings(300))
    if name in ("falcon", "affixes"):
        cases = SENTENCES + texts[-60:] + random_strings(5000, OLD_CHARACTERS)
    else:
        cases = texts + random_strings(5000)
    check_everything(ask, load(document), cases)
    check_encoding(ask, load(revealing(STYLES[name].pre_tokenizer)), cases[-5000:])


@pytest.mark.parametrize("invert", [False, True])
@pytest.mark.parametrize("behavior", BEHAVIORS)
def test_split_behavior(ask, load, behavior, invert):
    for pattern in [" ", "the", "", Regex(r"\s"), Regex(r"\p{L}+"), Regex("a*"), Regex(r"(?=\d)")]:
        check_encoding(ask, load(revealing(pre.Split(pattern, behavior, invert))), random_strings(500))


@pytest.mark.parametrize(
    "pattern",
    [
        *[
            r"\d{1,2}+",
            r"\d{,2}",
            r"(?:\d\d){1}?",
            r"\d{1,3}?",
            r"\p{L}++\s?+",
            "a{",
            r"\h+",
            r"\v",
            r"\x{85}|\xA",
        ],
        *[
            r"^.",
            r".$",
            r"(?m:a.)",
            r"\s\z",
            r"\b",
            r"\B.",
            r"\w+",
            r"\W+",
            r"[\W\d]+",
            r"[^\S\n]+",
            r"[\s\S]",
        ],
        *[r"\P{L}+", r"[\p{^N}&&\P{L}]+", r"[^\p{L}&&[^a-z]]+", r"[]a-]", r"[a[-z]]", r"[[:upper:].]+"],
        *[r"[\u3040-\u30ff]", r"\p{Hiragana}|\p{Katakana}", r"\p{Letter}+", r"(?i)k|'s", r"'(?i:[sdmt]|ll)"],
    ],
)
def test_pattern_syntax(ask, load, pattern):
    cases = SENTENCES + random_strings(2000, ["{", "]", "f"])
    check_encoding(ask, load(revealing(pre.Split(Regex(pattern), "isolated"))), cases)


@pytest.mark.parametrize("name", ["L", "Lu", "Ll", "Lt", "Lm", "Lo", "M", "N", "P", "S", "Z"])
def test_category_of_every_character(ask, load, name):
    oracle = load(revealing(pre.Split(Regex(rf"\p{{{name}}}"), "removed")))
    check_encoding(ask, oracle, in_contexts(VARIED_CHARACTERS, "{}"))


@pytest.mark.parametrize(
    ("pre_tokenizer", "characters"),
    [
        (pre.Digits(individual_digits=True), VARIED_CHARACTERS),
        (pre.Digits(individual_digits=False), VARIED_CHARACTERS),
        (pre.Whitespace(), VARIED_CHARACTERS),
        (pre.WhitespaceSplit(), VARIED_CHARACTERS),
        (pre.Punctuation(), OLD_CHARACTERS),
        (pre.BertPreTokenizer(), OLD_CHARACTERS),
        (pre.CharDelimiterSplit("a"), ["b"]),
        (pre.Metaspace("_", "never"), ["b"]),
        (pre.Sequence([pre.WhitespaceSplit(), pre.Metaspace(prepend_scheme="first")]), ["b"]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_pre_tokenizer(ask, load, pre_tokenizer, characters):
    cases = in_contexts(characters, "a{}") + random_strings(1000, characters)
    check_encoding(ask, load(revealing(pre_tokenizer)), cases)


@pytest.mark.parametrize("form", ["NFC", "NFD", "NFKC", "NFKD"])
def test_normal_form_of_every_character(ask, load, form):
    decomposed = [unicodedata.normalize("NFD", character) for character in VARIED_CHARACTERS]
    cases = in_contexts(VARIED_CHARACTERS, "a\u0345{}\u0301") + in_contexts(decomposed, "{}")
    marks = [character for character in VARIED_CHARACTERS if unicodedata.category(character)[0] == "M"]
    oracle = load(revealing(normalizer=getattr(normalizers, form)()))
    check_encoding(ask, oracle, cases + random_strings(3000, marks))


@pytest.mark.parametrize(
    "normalizer",
    [
        normalizers.Lowercase(),
        normalizers.StripAccents(),
        normalizers.ByteLevel(),
        normalizers.Strip(left=True, right=False),
        normalizers.Sequence([normalizers.Strip(), normalizers.Prepend("▁")]),
        normalizers.Replace(Regex(r"\s+"), " "),
    ],
    ids=lambda value: type(value).__name__,
)
def test_normalizer(ask, load, normalizer):
    cases = in_contexts(OLD_CHARACTERS, "{}") + random_strings(2000, OLD_CHARACTERS)
    check_encoding(ask, load(revealing(normalizer=normalizer)), cases)


@pytest.mark.parametrize(
    "files",
    [
        {"tokenizer_config": {"bos_token": "<s>", "eos_token": {"__type": "AddedToken", "content": "<new>"}}},
        {"tokenizer_config": {"eos_token": "<think>", "additional_special_tokens": ["<new>", "the"]}},
        {"tokenizer_config": {"eos_token": "</s>", "extra_special_tokens": {"image_token": "<new>"}}},
        {"tokenizer_config": {"bos_token": "<s>", "add_bos_token": False, "add_eos_token": True}},
        {
            "tokenizer_config": {"bos_token": "<s>", "eos_token": "</s>"},
            "special_tokens_map": {"eos_token": {"content": "<new>", "lstrip": True, "normalized": False}},
        },
        {
            "tokenizer_config": {
                "eos_token": "</s>",
                "added_tokens_decoder": {
                    "10000": {"content": "<newer>", "special": False},
                    "9999": {"content": "<new>", "special": True, "rstrip": True},
                    "1": {"content": "<s>", "special": True, "lstrip": True},
                },
            },
            "special_tokens_map": {"eos_token": "<s>"},
        },
    ],
)
def test_configuration_is_combined_as_in_transformers(ask, tmp_path, files):
    from transformers import PreTrainedTokenizerFast

    for name, document in {"tokenizer": train(STYLES["llama3"], random_strings(1500)), **files}.items():
        (tmp_path / f"{name}.json").write_text(json.dumps(document))
    oracle = PreTrainedTokenizerFast.from_pretrained(tmp_path)
    special = sorted(i for i, token in oracle.added_tokens_decoder.items() if token.special)
    facts = {"size": len(oracle), "bos": oracle.bos_token_id, "eos": oracle.eos_token_id, "special": special}
    assert ask(load=str(tmp_path)) == facts
    text = "a <s> other <new> b <newer> <think> </s>"
    assert ask(encode=[text], special=True) == [oracle.encode(text)]
