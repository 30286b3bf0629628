"""Request bodies that every database can store and every later step can walk."""

import json
import math
import re
from typing import Any

from django.http import HttpRequest
from ninja.parser import Parser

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
    return _storable(value, MAX_DEPTH)


def _storable(value: Any, levels_left: int) -> Any:
    if levels_left < 0:
        raise InputError(_TOO_DEEP)
    match value:
        case dict():
            return {_storable(key, 0): _storable(item, levels_left - 1) for key, item in value.items()}
        case list():
            return [_storable(item, levels_left - 1) for item in value]
        case str() if _UNSTORABLE.search(value):
            raise InputError("The JSON holds a NUL character or half of a surrogate pair.")
        case float() if not math.isfinite(value):
            # Mamba configs hold `Infinity`, which no database takes as JSON. As text it is no valid setting either.
            return str(value)
    return value


class StrictParser(Parser):
    def parse_body(self, request: HttpRequest) -> Any:
        return read_json(request.body)
