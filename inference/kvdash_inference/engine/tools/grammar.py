"""The grammar of an answer that may call tools. Whatever it allows, `CallParser` can read."""

import re
from collections.abc import Iterator

from kvdash_inference.engine.grammars.lark import ANY_TEXT, Grammar, json_value, literal, one_of
from kvdash_inference.engine.tools.choice import AllowedCalls, Function
from kvdash_inference.engine.tools.parameter_tags import SHARED_RULES, TaggedParameters
from kvdash_inference.errors import InputError

CALL_ID = "/[a-zA-Z0-9]{9}/"


def call_grammar(allowed: AllowedCalls) -> Grammar:
    return Grammar.from_rules(_rules(allowed), "tools" if allowed.answer is None else "tools or response_format")


def _rules(allowed: AllowedCalls) -> Iterator[str]:
    yield from _after_marker(allowed) if allowed.format.marker else _without_marker(allowed)
    if allowed.format.has_parameter_tags:
        yield from SHARED_RULES
    yield f"any_object: {json_value({'type': 'object'}, is_strict=True)}"
    for index, function in enumerate(allowed.functions):
        yield from _arguments(allowed, function, f"arguments_{index}")


def _after_marker(allowed: AllowedCalls) -> Iterator[str]:
    style = allowed.format
    if allowed.is_required:
        yield f"start: /\\n{{1,2}}/? {literal(style.marker)} calls"
    elif allowed.answer:
        yield f"start: {literal(style.marker)} calls | {allowed.answer}"
    else:
        yield f"start: text_and_marker calls | {ANY_TEXT}"
        yield f"text_and_marker[lazy]: {ANY_TEXT} {literal(style.marker)}"
    opening = literal((style.start + style.before_name).removeprefix(style.marker))
    further = f"({literal(style.separator + style.before_name)} call)*" if allowed.is_parallel else ""
    yield f'calls: {opening} call {further} {literal(style.end)} "\\n"?'
    yield f"call: {one_of(_call(allowed, index) for index in range(len(allowed.functions)))}"


def _call(allowed: AllowedCalls, index: int) -> str:
    """From its name on."""
    before_id, _, after_id = allowed.format.call_id.partition("$id")
    filled = {
        "$name": literal(allowed.functions[index].name),
        "$arguments": f"arguments_{index}",
        "$id": f"({literal(before_id)} {CALL_ID} {literal(after_id)})?",
    }
    parts = re.split(r"(\$name|\$arguments|\$id)", allowed.format.call)[1:]
    return " ".join(filled.get(part) or literal(part) for part in parts)


def _without_marker(allowed: AllowedCalls) -> Iterator[str]:
    """One call, or a text that does not begin as one. The lexer cannot go back, so a head is whole."""
    if allowed.answer and not allowed.is_required:
        raise InputError(
            "This model writes a tool call as bare JSON, which cannot be told from an answer in "
            "response_format. Leave that out, or set tool_choice to none or required.",
            field="response_format",
        )
    indices = range(len(allowed.functions))
    closing = literal(allowed.format.call.partition("$arguments")[2])
    calls = one_of(f"HEAD_{index} arguments_{index} {closing}" for index in indices)
    yield f"start: {calls}" if allowed.is_required else f"start: {calls} | TEXT"
    yield f"TEXT: {ANY_TEXT} & ~({one_of(f'HEAD_{index}' for index in indices)} {ANY_TEXT})"
    for index, function in enumerate(allowed.functions):
        yield f"HEAD_{index}: {one_of(map(literal, allowed.heads(function)))}"


def _arguments(allowed: AllowedCalls, function: Function, rule: str) -> Iterator[str]:
    if allowed.format.has_parameter_tags:
        yield from TaggedParameters(function, is_enforced=allowed.enforces(function)).rules(rule)
    elif allowed.enforces(function):
        schema = {**function.parameters, "type": "object"}
        if schema.get("properties") == {} and not schema.get("required"):
            schema.setdefault("additionalProperties", False)  # This function takes no arguments.
        yield f"{rule}: {json_value(schema, is_strict=function.is_strict)}"
    else:
        yield f"{rule}: any_object"
