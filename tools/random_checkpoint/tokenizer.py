"""A small byte-level BPE tokenizer with a ChatML template."""

import json
from pathlib import Path

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from .recipe import Media

END_OF_TEXT, START_OF_TURN, END_OF_TURN = SPECIAL_TOKENS = ("<|endoftext|>", "<|im_start|>", "<|im_end|>")
TOKEN_IDS = {
    "bos_token_id": SPECIAL_TOKENS.index(END_OF_TEXT),
    "eos_token_id": SPECIAL_TOKENS.index(END_OF_TURN),
}

TRAINING_TEXT = """\
The weaver presses the treadle, the shed opens, and the shuttle carries the thread across the loom.
She beats the thread into the cloth and presses the other treadle. Then the shuttle is on its way again.
The system tells the assistant what to do. The user asks a question, and the assistant answers the user.
Hello, what is the weather in the north this morning? It is raining there, and the wind is rising.
"""

CHAT_TEMPLATE = """\
{%- if tools %}
    {{- '<|im_start|>system\\nTools:\\n' }}
    {%- for tool in tools %}
        {{- (tool | tojson) + '\\n' }}
    {%- endfor %}
    {{- '<|im_end|>\\n' }}
{%- endif %}
{%- for message in messages %}
    {{- '<|im_start|>' + message.role + '\\n' + (message.content or '') }}
    {%- for call in message.tool_calls or [] %}
        {{- '<tool_call>\\n' }}
        {{- {'name': call.function.name, 'arguments': call.function.arguments} | tojson }}
        {{- '\\n</tool_call>' }}
    {%- endfor %}
    {{- '<|im_end|>\\n' }}
{%- endfor %}
{%- if add_generation_prompt %}
    {{- '<|im_start|>assistant\\n' }}
{%- endif %}
"""
PLAIN_CONTENT = " + (message.content or '') }}\n"
CONTENT_IN_PARTS = """ }}
    {%- if message.content is string %}
        {{- message.content }}
    {%- else %}
        {%- for part in message.content or [] %}
            {{- part.text if part.type == 'text' else MARKERS[part.type] }}
        {%- endfor %}
    {%- endif %}
"""


def media_template(media: Media) -> str:
    markers = json.dumps(dict(media.markers))
    return CHAT_TEMPLATE.replace(PLAIN_CONTENT, CONTENT_IN_PARTS.replace("MARKERS", markers))


def write_tokenizer(folder: Path, vocab_size: int, media: Media | None = None) -> None:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=vocab_size,
        special_tokens=[*SPECIAL_TOKENS, *(media.tokens if media else ())],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([TRAINING_TEXT], trainer)

    # The text runs out of merges long before a large vocabulary is full, and every id has to decode.
    document = json.loads(tokenizer.to_str())
    vocabulary = document["model"]["vocab"]
    vocabulary.update({f"Ġw{index}": index for index in range(len(vocabulary), vocab_size)})
    (folder / "tokenizer.json").write_text(json.dumps(document, ensure_ascii=False) + "\n", encoding="utf-8")

    config = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "eos_token": END_OF_TURN,
        "pad_token": END_OF_TEXT,
        "chat_template": media_template(media) if media else CHAT_TEMPLATE,
        **(media.tokenizer_config if media else {}),
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(config, indent=2) + "\n")
