"""Conversations for comparing chat templates. "§" appears in user and tool text, and nowhere else."""


def tool(name, description, properties, required):
    parameters = {"type": "object", "properties": properties, "required": required}
    return {
        "type": "function",
        "function": {"name": name, "description": description, "parameters": parameters},
    }


WEATHER = tool(
    "get_weather", "Today's weather.", {"city": {"type": "string", "description": "A city."}}, ["city"]
)
BOOKING = tool(
    "book-trip",
    'Books a "trip" <now> & later.\nCafé prices.',
    {
        "seats": {"type": "integer", "description": "How many.", "minimum": 1, "default": 2},
        "budget": {"type": "number", "description": "In €.", "maximum": 1e21},
        "class": {"type": "string", "description": "Which.", "enum": ["first", "second"], "nullable": True},
        "stops": {"type": "array", "description": "On the way.", "items": {"type": "string"}},
        "flexible": {"type": "boolean", "description": "May move."},
        "guest": {
            "type": "object",
            "description": "Who goes.",
            "properties": {"name": {"type": "string", "description": "Full."}, "age": {"type": "integer"}},
            "required": ["name"],
        },
    },
    ["seats", "guest"],
)
UNTIDY = tool(
    "untidy",
    "Has unions.",
    {
        "a": {"type": ["string", "null"], "description": "Either."},
        "b": {"anyOf": [{"type": "integer"}, {"type": "string"}], "description": "Any."},
        "c": {"oneOf": [{"type": "string", "description": "One."}, {"type": "object"}], "default": "x"},
        "items": {"type": "array", "items": {"type": "object", "properties": {"k": {"type": "number"}}}},
    },
    [],
)
TRIP = {
    "seats": 2,
    "budget": 99.5,
    "stops": ["Köln", "it's"],
    "flexible": True,
    "guest": {"name": 'A "B"\n', "age": None},
}


def system(text):
    return {"role": "system", "content": text}


def user(content):
    return {"role": "user", "content": content}


def assistant(content, **more):
    return {"role": "assistant", "content": content, **more}


def call(number, name, arguments):
    return {"id": f"call0000{number}", "type": "function", "function": {"name": name, "arguments": arguments}}


def result(number, name, content):
    return {"role": "tool", "tool_call_id": f"call0000{number}", "name": name, "content": content}


def parts(*texts):
    return [{"type": "text", "text": text} for text in texts]


def one_call(arguments, content=""):
    return [
        user("Weather in §Paris?"),
        assistant(content, tool_calls=[call(1, "get_weather", arguments)]),
        result(1, "get_weather", '{"sky": "§clear"}'),
    ]


TURNS = [user("§One"), assistant("Two"), user(" §Three\n"), assistant("\nFour "), user("§Five")]
THOUGHTS = [
    user("§Why?"),
    assistant("Because.", reasoning_content="\nLet me see.\n"),
    user("§Sure?"),
    assistant("<think>\nHm.\n</think>\n\nYes."),
]
TWO_CALLS = [
    system("Be brief."),
    user("§Plan it."),
    assistant(
        "On it.",
        tool_calls=[call(1, "get_weather", {"city": "Zürich"}), call(2, "book-trip", TRIP)],
    ),
    result(1, "get_weather", "§Rain"),
    result(2, "book-trip", "§Booked"),
    assistant("Done."),
    user("§Thanks"),
]
THINKING_CALL = [
    user("§Go"),
    assistant("", reasoning="I need a tool.", tool_calls=[call(1, "untidy", {})]),
    result(1, "untidy", "§ok"),
]

CONVERSATIONS = {
    "question": {"messages": [user("§Hello")]},
    "no_prompt": {"messages": TURNS[:4], "add_generation_prompt": False},
    "system": {"messages": [system(" Be kind. /no_think\n"), *TURNS]},
    "empty_texts": {"messages": [system(""), user(""), assistant(""), user("")]},
    "unicode": {
        "messages": [system("日本語で。"), user("\u3000§🦀 e\u0301 ß <b>&\"'\\ {{ x }} \r\n\t\x00\xa0")]
    },
    "same_role_twice": {"messages": [user("§a"), user("§b")]},
    "late_system": {"messages": [*TURNS[:2], system("Now rhyme."), user("§Go")]},
    "reasoning": {"messages": [*THOUGHTS, user("§Thanks")]},
    "reasoning_last": {"messages": THOUGHTS, "add_generation_prompt": False},
    "thinking_on": {
        "messages": TURNS,
        "variables": {"enable_thinking": True, "thinking": True, "reasoning_effort": "low"},
    },
    "thinking_off": {"messages": TURNS, "variables": {"enable_thinking": False, "thinking": False}},
    "continued": {"messages": TURNS[:4], "add_generation_prompt": False, "continue_final_message": True},
    "documents": {"messages": TURNS, "variables": {"documents": [{"title": "T", "text": "Body"}]}},
    "no_tools": {"messages": TURNS, "tools": []},
    "tools": {"messages": [system("Use tools."), user("§Hi")], "tools": [WEATHER, BOOKING]},
    "untidy_tools": {"messages": [user("§Hi")], "tools": [UNTIDY]},
    "one_call": {"messages": one_call({"city": "Paris"}), "tools": [WEATHER]},
    "call_without_tools": {"messages": one_call(TRIP)},
    "two_calls": {"messages": TWO_CALLS, "tools": [WEATHER, BOOKING]},
    "thinking_call": {"messages": THINKING_CALL, "tools": [WEATHER]},
}
