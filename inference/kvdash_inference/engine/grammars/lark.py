"""Grammars as text, in the dialect of Lark that llguidance reads."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from kvdash_inference.engine.grammars.schemas import without_unlisted_properties
from kvdash_inference.errors import InputError

MAX_GRAMMAR_CHARACTERS = 512 << 10
ANY_TEXT = "/(?s:.*)/"
# Without a limit, a model that may not write what it wants to often pads until max_tokens.
JSON_WHITESPACE = r" |\n[ \t]{0,40}"
# Forcing looks ahead through all the text that has no alternative, and that has no limit on time.
OPTIONS = '%llguidance {"no_forcing": true}'


@dataclass(frozen=True)
class Grammar:
    text: str
    field: str
    """The parameter that it came from, for errors."""

    @classmethod
    def from_rules(cls, rules: Iterable[str], field: str) -> Self:
        lines, characters = [OPTIONS], 0
        for rule in rules:
            characters += len(rule)
            if characters > MAX_GRAMMAR_CHARACTERS:
                limit = f"{MAX_GRAMMAR_CHARACTERS:,} characters"
                raise InputError(f"The schemas in {field} make a grammar of over {limit}.", field=field)
            lines.append(rule)
        return cls("\n".join(lines), field)


def literal(text: str) -> str:
    """Empty for an empty text, which Lark cannot write."""
    return json.dumps(text, ensure_ascii=False) if text else ""


def one_of(expressions: Iterable[str]) -> str:
    return f"({' | '.join(expressions)})"


def json_value(schema: Mapping[str, Any], *, is_strict: bool) -> str:
    """A keyword that cannot be enforced is an error if the schema is strict, and else passed over."""
    options = {"whitespace_pattern": JSON_WHITESPACE, "lenient": not is_strict}
    return "%json " + json.dumps({**without_unlisted_properties(schema), "x-guidance": options}, ensure_ascii=False)
