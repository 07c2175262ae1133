"""Reads a public header as a list of facts, one for each declaration, that additions leave as they are."""

import re
from dataclasses import dataclass

NOISE = re.compile(r'//.*|^#.*|\bTREADLE_API\b|extern "C" \{', re.MULTILINE)
SCOPE = re.compile(r"(?:template <.*> )?(?:typedef )?(namespace|struct|class|enum)(?: class)?\b ?(\w*)[^(=]*")
ACCESS = re.compile(r"^(public|private): ?")
INTERNAL = re.compile(r"\b(TREADLE_PRIVATE|State)\b")
INITIALISERS = re.compile(r"(?<=\)) : .*")


@dataclass
class Scope:
    name: str
    kind: str
    is_public: bool
    fields: int = 0


def statements(text):
    """Yields each with the `;`, `{` or `}` that ends it. Bodies go, and the braces of values stay."""
    statement, at = "", 0
    while at < len(text):
        character, at = text[at], at + 1
        if character not in ";{}":
            statement += character
            continue
        flat = " ".join(statement.split()).replace("( ", "(")
        if character == "{" and not SCOPE.fullmatch(ACCESS.sub("", flat)):
            start, depth = at - 1, 1
            while depth:
                depth, at = depth + {"{": 1, "}": -1}.get(text[at], 0), at + 1
            if not re.search(r"\)( const)?( noexcept)?$", flat):
                statement += text[start:at]
                continue
            flat, character = INITIALISERS.sub("", flat), ";"
        yield flat, character
        statement = ""


def is_field(declaration):
    if declaration.startswith(("using ", "static ", "struct ", "friend ")):
        return False
    outline = declaration.split(" = ")[0]
    while (shorter := re.sub(r"<[^<>]*>", "", outline)) != outline:
        outline = shorter
    return "(" not in outline or "(*" in outline


def header_facts(text):
    """Fields and enumerators have their place, on which layouts, values and initialisers depend."""
    scopes = [Scope("", "namespace", True)]
    for statement, end in statements(NOISE.sub("", text)):
        scope = scopes[-1]
        if access := ACCESS.match(statement):
            scope.is_public, statement = access[1] == "public", statement[access.end() :]
        prefix = "::".join(one.name for one in scopes if one.name)
        prefix += ": " if prefix else ""
        facts = []
        if end == "{":
            kind, name = SCOPE.fullmatch(statement).groups()
            facts = [prefix + statement] if name and kind != "namespace" else []
        elif scope.kind == "enum":
            names = filter(None, map(str.strip, statement.split(",")))
            facts = [prefix + (one if "=" in one else f"{one} = {place}") for place, one in enumerate(names)]
        elif re.search(r"[ (]", statement) and not INTERNAL.search(statement):
            place = ""
            if scope.kind != "namespace" and is_field(statement):
                place, scope.fields = f"[{scope.fields}] ", scope.fields + 1
            facts = [prefix + place + statement]
        if all(one.is_public for one in scopes):
            yield from facts
        if end == "{":
            scopes.append(Scope(name, kind, kind != "class"))
        elif end == "}" and len(scopes) > 1:
            yield from closing_facts(scopes.pop(), text)


def closing_facts(scope, text):
    """A C struct can grow only if it says how large it is."""
    if scope.name.startswith("treadle_") and not re.search(rf"{scope.name} {{\s*size_t struct_size;", text):
        yield f"{scope.name}: has {scope.fields} fields"
