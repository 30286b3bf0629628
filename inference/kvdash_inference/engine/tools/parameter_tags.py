"""Arguments in tags, where a string has no quotes, and so only the schema tells 7 from "7"."""

import ast
import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NoReturn

from kvdash_inference.engine.grammars.lark import ANY_TEXT, json_value, literal, one_of
from kvdash_inference.engine.tools.choice import Function
from kvdash_inference.engine.tools.formats import PARAMETER_END, PARAMETER_NAME_END, PARAMETER_START, json_text
from kvdash_inference.errors import InputError

Schema = Mapping[str, Any]

MAX_ALTERNATIVES = 32
NULLS = ("null", "None")
DEFINITIONS = ("$defs", "definitions")
# What only a JSON string can be held to. Such a string is written in quotes.
STRING_LIMITS = {"pattern", "format", "minLength", "maxLength", "oneOf", "allOf", "not"}
OBJECT_LIMITS = {"anyOf", "oneOf", "allOf", "not", "if", "minProperties", "maxProperties", "dependentRequired"}

_END = literal(f"\n{PARAMETER_END}\n")
SHARED_RULES = (
    f"text_value[lazy]: {ANY_TEXT} {literal(PARAMETER_END)}",
    f'any_parameter: {literal(PARAMETER_START)} /[^<>\\n]+/ {literal(PARAMETER_NAME_END)} text_value "\\n"',
)


@dataclass(frozen=True)
class BareText:
    """A parameter that is written with no quotes."""

    choices: tuple[str, ...] | None
    """None for any text."""
    may_be_null: bool


class TaggedParameters:
    def __init__(self, function: Function, *, is_enforced: bool) -> None:
        self._function = function
        self._is_enforced = is_enforced
        self._schema = self._referred_to(function.parameters) or function.parameters
        self._properties = _mapping(self._schema.get("properties"))

    def rules(self, rule: str) -> Iterator[str]:
        """The grammar of these arguments, under the name `rule`."""
        if self._function.is_strict and (limits := sorted(OBJECT_LIMITS & self._schema.keys())):
            message = f"In this model's call format, {limits[0]} cannot be enforced at the top of a tool's parameters."
            raise InputError(f"{message} Leave out strict.", field="tools")
        if not self._is_enforced or "properties" not in self._schema:
            yield f"{rule}: any_parameter*"
            return
        listed = self._schema.get("required")
        required = set(map(str, listed)) if isinstance(listed, list) else set()
        places = []
        for index, name in enumerate([*self._properties, *sorted(required - self._properties.keys())]):
            tag = literal(PARAMETER_START + name + PARAMETER_NAME_END)
            yield f"{rule}_{index}: {tag} {self._value_grammar(name)}"
            places.append(f"{rule}_{index}" if name in required else f"{rule}_{index}?")
        yield f"{rule}: {' '.join(places)}"

    def end_of(self, name: str) -> str:
        """A JSON string may hold the closing tag, but not at the start of a line."""
        is_json = self._is_enforced and name in self._properties and not self._as_text(name)
        return f"\n{PARAMETER_END}" if is_json else PARAMETER_END

    def to_json(self, name: str, written: str) -> str:
        written = written.removesuffix("\n")
        if text := self._as_text(name):
            return "null" if text.may_be_null and written in NULLS else json_text(written)
        with suppress(ValueError, RecursionError):
            json.loads(written, parse_constant=_refuse_constant)
            return written
        # Chat templates print some values as Python does, and so do the models trained on them.
        with suppress(ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
            return json.dumps(ast.literal_eval(written), allow_nan=False)
        return json_text(written)

    def _value_grammar(self, name: str) -> str:
        if text := self._as_text(name):
            if text.choices is None:
                return 'text_value "\\n"'
            choices = (*text.choices, *(NULLS if text.may_be_null else ()))
            return one_of(literal(f"{choice}\n{PARAMETER_END}\n") for choice in choices)
        schema = _mapping(self._properties.get(name))
        if schema.get("type") == "boolean" and not {"enum", "const"} & schema.keys():
            return f"/[Tt]rue|[Ff]alse/ {_END}"
        if '"$ref"' in json.dumps(schema):
            root = self._function.parameters
            schema = {**{key: root[key] for key in DEFINITIONS if key in root}, **schema}
        return f"{json_value(schema, is_strict=self._function.is_strict)} {_END}"

    def _as_text(self, name: str) -> BareText | None:
        """None if the parameter may be anything but a string or null."""
        pending, choices = [_mapping(self._properties.get(name))], list[object]()
        is_free = False
        for visited, schema in enumerate(pending):
            if visited > MAX_ALTERNATIVES or (self._is_enforced and STRING_LIMITS & schema.keys()):
                return None
            kinds = schema.get("type")
            kinds = kinds if isinstance(kinds, list) else [kinds]
            if isinstance(listed := [schema["const"]] if "const" in schema else schema.get("enum"), list):
                choices += listed
            elif isinstance(alternatives := schema.get("anyOf") or schema.get("oneOf"), list):
                pending += map(_mapping, alternatives)
            elif referred := self._referred_to(schema):
                pending.append(referred)
            elif all(kind in ("string", "null") for kind in kinds):
                is_free |= "string" in kinds
                choices += [None] if "null" in kinds else []
            else:
                return None
        texts = tuple(choice for choice in choices if isinstance(choice, str))
        if len(texts) + choices.count(None) < len(choices) or not (is_free or texts):
            return None
        return BareText(None if is_free else texts, may_be_null=None in choices)

    def _referred_to(self, schema: Schema) -> Schema:
        match str(schema.get("$ref")).split("/"):
            case "#", section, name:
                return _mapping(_mapping(self._function.parameters.get(section)).get(name))
        return {}


def _mapping(value: object) -> Schema:
    """Nothing has checked that a client's schema is one."""
    return value if isinstance(value, dict) else {}


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")
