"""A scripted model that answers a user with two calls, and their results with a JSON object."""

from scripted import write_scripted_model

# A user's turn ends in "]" and a result in ">", which is all that the model goes by.
TEMPLATE = r"""
{%- for tool in tools or [] %}{{ '[tool]' + (tool | tojson) + '[/tool]' }}{% endfor %}
{%- for message in messages %}
  {%- if message.role == 'assistant' %}
    {%- if message.reasoning_content %}{{ '<think>' + message.reasoning_content + '</think>' }}{% endif %}
    {{- message.content or '' }}
    {%- for call in message.tool_calls or [] %}
      {{- '<tool_call>\n{"name": "' + call.function.name + '", "arguments": ' }}
      {{- (call.function.arguments | tojson) + '}\n</tool_call>' }}
    {%- endfor %}
    {{- '<end>' }}
  {%- elif message.role == 'tool' %}{{ '<result>' + message.content + '</result>' }}
  {%- else %}{{ '[' + message.role + ']' + message.content + '[/' + message.role + ']' }}
  {%- endif %}
{%- endfor %}
{%- if add_generation_prompt and enable_thinking is false %}{{ '<think></think>\n' }}{% endif %}
"""

CALLING = [
    *("<think>", "I should", " look.", "</think>", "Checking."),
    *("<tool_call>\n", '{"name": "weather", "arguments": ', '{"city": "Z', 'ürich"}', "}\n</tool_call>"),
    *('\n<tool_call>\n{"name": "weather", "arguments": {"city"', ': "Oslo"}}\n</tool_call>'),
]
INSIDE_FIRST_CALL = CALLING.index('{"city": "Z') + 1
CITIES = ["Zürich", "Oslo"]
ANSWERING = ["<think>\n", "Q: done", "\n</think>", '{"warm"', ": true}"]
ANSWER = '{"warm": true}'
UNTHINKING = ["At ", "once."]

SCHEMA = {
    "type": "object",
    "properties": {"city": {"type": "string"}},
    "required": ["city"],
    "additionalProperties": False,
}
FUNCTION = {"name": "weather", "description": "Looks outside.", "parameters": SCHEMA}
CHAT_TOOL = {"type": "function", "function": FUNCTION}
RESPONSES_TOOL = {"type": "function", **FUNCTION}
MESSAGES_TOOL = {"name": "weather", "description": "Looks outside.", "input_schema": SCHEMA}


def tool_model_flags(folder, calling=CALLING, answering=ANSWERING):
    write_scripted_model(folder, calling, cues={">": answering, "\n": UNTHINKING})
    return ["--model", folder, "--chat-template", TEMPLATE, "--context-size", 8192]
