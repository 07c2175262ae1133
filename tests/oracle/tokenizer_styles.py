"""The pipelines of published tokenizers, around small vocabularies that are trained on the spot."""

import json
from dataclasses import dataclass, field

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as pre

CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
LEAD = r"[^\r\n\p{L}\p{N}]?"
UPPER = r"\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}"
LOWER = r"\p{Ll}\p{Lm}\p{Lo}\p{M}"
SYMBOLS = r" ?[^\s\p{L}\p{N}]+"
THREE_DIGITS = r"\p{N}{1,3}"
NOT_HAN = r"&&[^\p{Han}]"


def plain_words(digits, letters=r"\p{L}"):
    return rf"{CONTRACTIONS}|{LEAD}{letters}+|{digits}|{SYMBOLS}[\r\n]*|{SPACES}"


def cased_words(digits, ending="", limit=""):
    upper, lower = f"[{UPPER}{limit}]", f"[{LOWER}{limit}]"
    words = f"{LEAD}{upper}*{lower}+{ending}|{LEAD}{upper}+{lower}*{ending}"
    return rf"{words}|{digits}|{SYMBOLS}[\r\n/]*|{SPACES}"


def byte_level(*steps, use_regex=False):
    splits = [pre.Split(Regex(step), "isolated") if isinstance(step, str) else step for step in steps]
    return pre.Sequence([*splits, pre.ByteLevel(add_prefix_space=False, use_regex=use_regex)])


def sentencepiece_decoder(strip):
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    return decoders.Sequence([*steps, decoders.Strip(" ", 1, 0)] if strip else steps)


def template(single):
    return processors.TemplateProcessing(single=single, special_tokens=[("<s>", 1), ("</s>", 2)])


@dataclass
class Style:
    pre_tokenizer: object = None
    normalizer: object = None
    decoder: object = field(default_factory=decoders.ByteLevel)
    post_processor: object = None
    model: dict = field(default_factory=dict)
    merges_as_strings: bool = False


FALLBACK = {"byte_fallback": True, "fuse_unk": True, "unk_token": "<unk>"}
STYLES = {
    "llama2": Style(
        normalizer=normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]),
        decoder=sentencepiece_decoder(strip=True),
        post_processor=template("<s> $A"),
        model=FALLBACK,
        merges_as_strings=True,
    ),
    "mistral": Style(
        pre.Metaspace(prepend_scheme="first", split=False),
        decoder=sentencepiece_decoder(strip=True),
        post_processor=template("<s> $A"),
        model=FALLBACK,
    ),
    "gemma": Style(
        pre.Split(" ", "merged_with_previous"),
        normalizers.Replace(" ", "▁"),
        sentencepiece_decoder(strip=False),
        template("<s> $A"),
        FALLBACK,
    ),
    "metaspace": Style(
        pre.Metaspace(),
        normalizers.Sequence([normalizers.NFKC(), normalizers.Replace(Regex(" {2,}"), " ")]),
        decoders.Metaspace(),
        template("$A </s>"),
        {"unk_token": "<unk>", "fuse_unk": True},
    ),
    "llama3": Style(
        byte_level(plain_words(THREE_DIGITS)),
        post_processor=processors.Sequence([processors.ByteLevel(), template("<s> $A")]),
        model={"ignore_merges": True},
    ),
    "qwen2": Style(byte_level(plain_words(r"\p{N}")), normalizers.NFC(), merges_as_strings=True),
    "qwen3.5": Style(byte_level(plain_words(r"\p{N}", r"[\p{L}\p{M}]")), normalizers.NFC()),
    "o200k": Style(byte_level(cased_words(THREE_DIGITS, CONTRACTIONS + "?")), model={"ignore_merges": True}),
    "tekken": Style(byte_level(cased_words(r"\p{N}")), post_processor=template("<s> $A")),
    "kimi": Style(byte_level(r"[\p{Han}]+|" + cased_words(THREE_DIGITS, CONTRACTIONS + "?", NOT_HAN))),
    "phi4": Style(byte_level(pre.Split(Regex(plain_words(THREE_DIGITS)), "removed", invert=True))),
    "deepseek-v3": Style(
        byte_level(
            THREE_DIGITS,
            "[一-龥぀-ゟ゠-ヿ]+",
            r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+"""
            rf"| ?[\p{{P}}\p{{S}}]+[\r\n]*|{SPACES}",
        ),
        normalizers.Sequence([]),
    ),
    "deepseek-v2": Style(
        byte_level(
            "[\r\n]",
            r"\s?[A-Za-zµÀ-ÖØ-öø-ƺ𐐀-𐑏]+",
            r"\s?[!-/:-~！-／：-～‘-‟　-。]+",
            r"\s+$",
            "[一-龥ࠀ-一가-퟿]+",
            pre.Digits(individual_digits=True),
        )
    ),
    "falcon": Style(
        pre.Sequence(
            [
                pre.Punctuation("contiguous"),
                pre.ByteLevel(add_prefix_space=False),
                pre.Digits(),
                pre.Split(Regex("[0-9][0-9][0-9]"), "isolated"),
            ]
        )
    ),
    "bloom": Style(byte_level(r" ?[^(\s|[.,!?…。，、।۔،])]+")),
    "roberta": Style(pre.ByteLevel(), post_processor=processors.RobertaProcessing(("</s>", 2), ("<s>", 1))),
    "affixes": Style(
        pre.Whitespace(),
        normalizers.Sequence([normalizers.NFD(), normalizers.StripAccents(), normalizers.Lowercase()]),
        None,
        processors.BertProcessing(("</s>", 2), ("<s>", 1)),
        {"unk_token": "<unk>", "continuing_subword_prefix": "##", "end_of_word_suffix": "</w>"},
    ),
}

ADDED_TOKENS = [
    AddedToken("<|end|>", special=True, rstrip=True),
    AddedToken("<mask>", special=True, lstrip=True),
    AddedToken("<|both|>", lstrip=True, rstrip=True, normalized=False),
    AddedToken("<think>", normalized=False),
    AddedToken("<think>\n", normalized=False),
    AddedToken("<｜User｜>", normalized=False),
    AddedToken("ing", single_word=True, normalized=False),
    AddedToken("Zoë", normalized=True),
    AddedToken("\t\t", normalized=False),
]


def train(style, texts):
    """The contents of a tokenizer.json in the given style."""
    tokenizer = Tokenizer(models.BPE(**style.model))
    fallback = style.model.get("byte_fallback", False)
    if style.normalizer:
        tokenizer.normalizer = style.normalizer
    # Training on unsplit text is slow.
    tokenizer.pre_tokenizer = pre.Metaspace() if fallback else style.pre_tokenizer
    is_byte_level = isinstance(style.decoder, decoders.ByteLevel)
    affixes = {key: value for key, value in style.model.items() if key.endswith("fix")}
    trainer = trainers.BpeTrainer(
        vocab_size=4000,
        limit_alphabet=800,
        special_tokens=["<unk>", "<s>", "</s>"],
        initial_alphabet=pre.ByteLevel.alphabet() if is_byte_level else [],
        show_progress=False,
        **affixes,
    )
    tokenizer.train_from_iterator(texts, trainer)
    tokenizer.pre_tokenizer = style.pre_tokenizer
    tokenizer.decoder = style.decoder
    tokenizer.post_processor = style.post_processor

    document = json.loads(tokenizer.to_str())
    vocab, merges = document["model"]["vocab"], document["model"]["merges"]
    if fallback:
        for token in [*(f"<0x{byte:02X}>" for byte in range(256)), "▁▁", "▁▁▁▁"]:
            vocab.setdefault(token, len(vocab))
        merges += [["▁▁", "▁▁"], ["▁", "▁"]]
    if style.model.get("ignore_merges"):
        del merges[-500:]  # leaves tokens that only a look-up of the whole word can give
    tokenizer = Tokenizer.from_str(json.dumps(document))
    tokenizer.add_tokens(ADDED_TOKENS)
    document = json.loads(tokenizer.to_str())
    if style.merges_as_strings:
        document["model"]["merges"] = [" ".join(pair) for pair in merges]
    return document
