"""Reads a Python module as a list of facts about its public names, that additions leave as they are."""

import ast


def is_public(name):
    return not name.startswith("_") or name.endswith("__")


def function_facts(name, function):
    """A new parameter is an addition only if it has a default, so the count of the others is a fact."""
    arguments = function.args
    positional = arguments.posonlyargs + arguments.args
    defaults = [None] * (len(positional) - len(arguments.defaults)) + arguments.defaults
    places = [f"[{place}]" for place in range(len(positional))] + ["[keyword]"] * len(arguments.kwonlyargs)
    every = list(
        zip(places, positional + arguments.kwonlyargs, defaults + arguments.kw_defaults, strict=True)
    )
    yield f"{name}: needs {sum(default is None for _, _, default in every)} arguments"
    yield from (f"{name}: @{ast.unparse(decorator)}" for decorator in function.decorator_list)
    for place, argument, default in every:
        yield f"{name}: {place} {argument.arg}" + (f" = {ast.unparse(default)}" if default else "")
    if arguments.kwarg:
        yield f"{name}: takes further keywords"


def python_facts(prefix, body):
    for node in body:
        match node:
            case ast.FunctionDef(name=name) if is_public(name):
                yield from function_facts(f"{prefix}.{name}", node)
            case ast.ClassDef(name=name) if is_public(name):
                yield from (f"{prefix}.{name}: is a {ast.unparse(base)}" for base in node.bases)
                yield from python_facts(f"{prefix}.{name}", node.body)
            case ast.AnnAssign(target=ast.Name(id=name)) if is_public(name):
                yield f"{prefix}.{name}"
            case ast.Assign(targets=[ast.Name(id="__all__")]):
                yield from (f"{prefix}: exports {name}" for name in ast.literal_eval(node.value))
