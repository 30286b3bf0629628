"""What a server says of itself. Nothing that it says is trusted to have the right type or size."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from kvdash_inference.capacity.settings import parse_settings
from kvdash_inference.errors import InputError

MAX_TEXT_CHARACTERS = 200
MAX_COUNT = 2**40


@dataclass(frozen=True)
class Facts:
    """The pool is that of one engine: the smallest, where there are several."""

    version: str | None = None
    model: str | None = None
    served_name: str | None = None
    num_blocks: int | None = None
    kv_tokens: int | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    """Under a check's names."""
    flags: str | None = None
    """Its other flags that a check counts, as a line."""
    drafts_tokens: bool | None = None
    """True where its metrics show speculative decoding, of which its settings may not tell."""

    def __or__(self, other: "Facts") -> "Facts":
        known = {name: value for name, value in vars(other).items() if value is not None}
        return replace(replace(self, **known), settings=self.settings | other.settings)

    @property
    def max_model_len(self) -> int | None:
        length = self.settings.get("max_model_len")
        return length if isinstance(length, int) else None


def text(value: object) -> str | None:
    if isinstance(value, str) and value and value.isprintable():
        return value[:MAX_TEXT_CHARACTERS]
    return None


def count(value: Any) -> int | None:
    with suppress(TypeError, ValueError, OverflowError):
        return number if 0 < (number := int(float(value))) < MAX_COUNT else None
    return None


def settings(source: Mapping[str, Any], names: Mapping[str, str]) -> dict[str, Any]:
    """`names` maps the server's names to a check's. What a check would refuse is left out."""
    found: dict[str, Any] = {}
    for theirs, ours in names.items():
        if source.get(theirs) not in (None, "None"):
            with suppress(InputError):
                found |= parse_settings({ours: source[theirs]}).to_json()
    return found
