"""The calls that one request allows."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from kvdash_inference.engine.tools.formats import CallFormat

NAME_CHARACTER = r"[a-zA-Z0-9_.:/-]"


@dataclass(frozen=True)
class Function:
    name: str
    parameters: Mapping[str, Any]
    """A JSON schema."""
    is_strict: bool = False


@dataclass(frozen=True)
class AllowedCalls:
    format: CallFormat
    functions: tuple[Function, ...]
    is_required: bool = False
    is_named: bool = False
    is_parallel: bool = True
    answer: str | None = None
    """The grammar of an answer that calls nothing. None allows any text, before calls too."""

    def enforces(self, function: Function) -> bool:
        """A grammar also fixes the order of the arguments, so it is imposed only when asked for."""
        return self.is_required or function.is_strict

    def heads(self, function: Function) -> list[str]:
        """In a format with no marker, each text that begins a call, up to its arguments."""
        after_name = self.format.call.partition("$name")[2].partition("$arguments")[0]
        openings = (self.format.before_name, *self.format.other_openings)
        return [opening + function.name + after_name for opening in openings]
