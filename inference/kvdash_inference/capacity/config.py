"""A `config.json`: from bytes to an object, and from an object to checked values."""

import json
from collections.abc import Mapping
from typing import Any

from kvdash_inference.errors import InputError

MAX_CONFIG_BYTES = 16 * 2**20
MAX_LAYERS = 1024
MAX_DIMENSION = 2**31


def parse_config(content: bytes | str, name: str = "config.json") -> dict[str, Any]:
    if len(content) > MAX_CONFIG_BYTES:
        message = f"{name} is over {MAX_CONFIG_BYTES >> 20} MiB, so it is no model's config."
        raise InputError(message, field="model")
    try:
        config = json.loads(content.encode() if isinstance(content, str) else content)
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        message = f"{name} is not valid JSON: {error.msg} at {place}."
        raise InputError(message, field="model") from None
    except RecursionError:
        message = f"{name} is nested too deeply to be a model's config."
        raise InputError(message, field="model") from None
    except ValueError as error:
        message = f"{name} cannot be read as JSON in UTF-8 or UTF-16: {error}."
        raise InputError(message, field="model") from None
    if not isinstance(config, dict):
        message = f'{name} must hold a JSON object, such as {{"model_type": "llama", ...}}.'
        raise InputError(message, field="model")
    return config


class Config:
    """One object of a config over its family's defaults. Every value is checked as it is read.

    A getter takes a key and its other spellings. A key that is present wins over the defaults even
    when it is null, as in transformers.
    """

    def __init__(self, values: Mapping[str, Any], defaults: Mapping[str, Any] | None = None, path: str = "") -> None:
        self.values = values
        self.defaults = defaults or {}
        self.path = path

    def over(self, defaults: Mapping[str, Any]) -> "Config":
        return Config(self.values, defaults, self.path)

    def size(self, *keys: str, most: int = MAX_DIMENSION) -> int:
        key, value = self._find(keys)
        if type(value) not in (int, float) or not 1 <= value <= most or value % 1:
            raise self.invalid(key, f"a whole number from 1 to {most:,}")
        return int(value)

    def optional_size(self, *keys: str) -> int:
        """0 where the config has null, 0 or nothing."""
        value = self._find(keys)[1]
        return 0 if value is None or value == 0 or value == "auto" else self.size(*keys)

    def number(self, *keys: str, default: float, most: float = 2**20) -> float:
        key, value = self._find(keys)
        if value is None:
            return default
        if type(value) not in (int, float) or not 0 < value <= most:
            raise self.invalid(key, "a positive number")
        return value

    def flag(self, *keys: str) -> bool:
        key, value = self._find(keys)
        if value not in (None, True, False):
            raise self.invalid(key, "true or false")
        return bool(value)

    def text(self, *keys: str) -> str:
        key, value = self._find(keys)
        if not isinstance(value, str | None):
            raise self.invalid(key, "text")
        return value or ""

    def items(self, *keys: str, of: type) -> list[Any]:
        key, value = self._find(keys)
        is_such_a_list = isinstance(value, list | tuple) and all(type(item) is of for item in value)
        if value is not None and not is_such_a_list:
            raise self.invalid(key, "a list of " + ("names" if of is str else "whole numbers"))
        return list(value or ())

    def section(self, *keys: str) -> "Config":
        """A nested object; an empty one where there is none."""
        key = next((key for key in keys if self.values.get(key) is not None), keys[0])
        value = self.values.get(key)
        if not isinstance(value, Mapping | None):
            raise self.invalid(key, "an object")
        return Config(value or {}, path=f"{self.path}{key}.")

    def invalid(self, key: str, expected: str) -> InputError:
        value = self._find((key,))[1]
        if key not in self.values:
            found = "it is missing"
        elif isinstance(value, Mapping | list):
            kind = "a list" if isinstance(value, list) else "an object"
            found = f"it is {kind} of {len(value):,} entries"
        else:
            found = f"it is {'null' if value is None else repr(value):.60}"
        message = f"In the config, {self.path}{key} must be {expected}, but {found}."
        return InputError(message, field="model")

    @property
    def hidden_size(self) -> int:
        return self.size("hidden_size", "n_embd")

    @property
    def layer_count(self) -> int:
        return self.size("num_hidden_layers", "n_layer", most=MAX_LAYERS)

    def _find(self, keys: tuple[str, ...]) -> tuple[str, Any]:
        for source in (self.values, self.defaults):
            for key in keys:
                if key in source:
                    return key, source[key]
        return keys[0], None
