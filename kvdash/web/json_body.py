"""Request bodies that every database can store and every later step can walk."""

import json
import math
import re
from typing import Any

from django.http import HttpRequest
from ninja.parser import Parser
from pydantic import BaseModel, ConfigDict

from kvdash_inference.errors import InputError

MAX_DEPTH = 32
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_TOO_DEEP = f"The JSON is nested more than {MAX_DEPTH} levels deep."


def read_json(text: bytes | str) -> Any:
    try:
        value = json.loads(text)
    except RecursionError as error:
        raise InputError(_TOO_DEEP) from error
    except ValueError as error:
        raise InputError(f"This is not valid JSON: {error}.") from error
    return storable(value)


def storable(value: Any, levels_left: int = MAX_DEPTH) -> Any:
    if levels_left < 0:
        raise InputError(_TOO_DEEP)
    match value:
        case dict():
            return {storable(key, 0): storable(item, levels_left - 1) for key, item in value.items()}
        case list():
            return [storable(item, levels_left - 1) for item in value]
        case str() if _UNSTORABLE.search(value):
            raise InputError("The JSON holds a NUL character or half of a surrogate pair.")
        case float() if not math.isfinite(value):
            # Mamba configs hold `Infinity`, which no database takes as JSON. As text it stays invalid.
            return str(value)
    return value


class StrictParser(Parser):
    def parse_body(self, request: HttpRequest) -> Any:
        return read_json(request.body)


class Body(BaseModel):
    """A request's body. A field that we do not know is refused, since it may be a misspelling."""

    model_config = ConfigDict(extra="forbid")


def example(body: dict[str, Any]) -> ConfigDict:
    """The `model_config` that gives a body its example in the API's reference."""
    return ConfigDict(json_schema_extra={"examples": [body]})
