"""Texts to tokenize: prose in many scripts, source code, emoji and random strings."""

import contextlib
import gettext
import random
import sysconfig
from pathlib import Path

SENTENCES = [
    "I'll say it's DON'T, we'RE, they'Ve and 'ſ: 1234567 × 3.14159 = x² + ½.",
    "Zoë's naïve café in Straße 12; ŉ ǅ İstanbul ΟΔΟΣ ﬁ Ǆ ＡＢＣ１２３.",
    "Съешь ещё этих мягких булок. Γειά σου κόσμε. Tiếng Việt có nhiều dấu.",
    "今天天气很好，我们去公园。東京タワーへ行きます、ｶﾀｶﾅ。한국어 문장입니다.",
    "مرحبا بالعالم ١٢٣، שָׁלוֹם עוֹלָם. नमस्ते दुनिया। สวัสดีชาวโลก தமிழ் አማርኛ",
    "👩‍👩‍👧‍👦 🇯🇵🇫🇷 👍🏽 ❤️ 1️⃣ 🦀🫨🪿 🏴\U000e0067\U000e0062\U000e007f",
    "def f(x):\r\n\tif x:\n\t\treturn a ? b : c ; cd ./src  \n\n\n    # done \n",
]

FRAGMENTS = [
    *"  \n\n\r\t\v\f\0\x1c\x7f\x85\xa0\xad\u1680\u180e\u2003\u200b\u200d\u2028\u3000\ufeff\ufffd",
    *"aAzZsStſKİıßǅé'’._-/<|>▁Ġ019²٣Ⅷ中ーあア한\u1100\u1161\u11a7\u11a8\u0301\u0323\u0345\u093eⒶ🦀",
    *["the", " the", "The", "ing", "'s", "'LL", "1234", "    ", "\r\n", "Zoe\u0308", "Zoë", "<0x41>"],
    *["<s>", "</s>", "<|end|>", "<mask>", "<|both|>", "<think>", "<｜User｜>", "<|endoftext|>", "<|im_end|>"],
]

EVERY_CHARACTER = [chr(code) for code in range(0x110000) if not 0xD800 <= code < 0xE000]
# The first two planes, the start of each block of ideographs after them, and the tags.
VARIED_CHARACTERS = [c for c in EVERY_CHARACTER if ord(c) < 0x20000 or ord(c) % 0x40 == 0]


def translations():
    """Messages of the system's programs, in as many languages as are installed."""
    texts = []
    for language in sorted(Path("/usr/share/locale").glob("*/LC_MESSAGES")):
        messages = []
        for path in sorted(language.glob("*.mo"))[:4]:
            with path.open("rb") as file, contextlib.suppress(OSError, ValueError, IndexError):
                messages += gettext.GNUTranslations(file)._catalog.values()
        texts.append(" ".join(messages[1:])[:4000])
    return texts


def corpus():
    sources = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))[:60]
    code = [path.read_text(encoding="utf-8", errors="replace")[:4000] for path in sources]
    return SENTENCES + translations() + code


def random_strings(count, characters=VARIED_CHARACTERS):
    generator = random.Random(count)

    def part():
        return generator.choice(characters if generator.random() < 0.15 else FRAGMENTS)

    return ["".join(part() for _ in range(generator.randrange(24))) for _ in range(count)]


def in_contexts(characters, context):
    """Texts that hold each character in place of the braces in `context`."""
    filled = [context.replace("{}", character) for character in characters]
    return ["".join(filled[start : start + 64]) for start in range(0, len(filled), 64)]
