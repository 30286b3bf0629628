"""The base of all request bodies. A parameter that is not listed is refused, never ignored.

pydantic holds the GIL, and makes an error of every bad item. So each list stops at its first bad
item, and each list and object has a limit on its size unless it holds a prompt's token ids.
"""

from itertools import chain, takewhile
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from pydantic_core import ErrorDetails

from kvdash_inference.errors import InputError

MAX_ENTRIES = 1024

# Of a parameter with several forms, pydantic names only the first form that failed.
_FORMS = {
    "prompt": "a text, a list of token ids from 0 up, or a list of at most 128 of those",
    "stop": "a text of 1 to 256 characters, or a list of at most 32 of them",
    "content": "a text, or at most 1,024 parts of type text: no images, sound or files",
    "tool_choice": 'none, auto, required, or {"type": "function", "function": {"name": ...}}',
}


class StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)
    without_effect: ClassVar[frozenset[str]] = frozenset()
    """What clients send or echo that asks for nothing in the answer. It is dropped unread."""

    @classmethod
    def parse(cls, content: bytes | str) -> Self:
        try:
            return cls.model_validate_json(content)
        except ValidationError as error:
            raise _explain(error.errors(include_input=False)[0]) from error

    @model_validator(mode="before")
    @classmethod
    def _without_unused(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        for name, value in chain([(None, data)], data.items()):
            if isinstance(value, dict) and len(value) > MAX_ENTRIES:
                message = f"{name or 'An object'} has more than {MAX_ENTRIES:,} entries."
                raise InputError(message, field=name)
        return {key: value for key, value in data.items() if value is not None and key not in cls.without_effect}


def _explain(error: ErrorDetails) -> InputError:
    if isinstance(cause := error.get("ctx", {}).get("error"), InputError):
        return cause
    # After a parameter with several forms, a location lists each that was tried, which helps nobody.
    path = list(takewhile(lambda part: part not in _FORMS, error["loc"]))
    name = ".".join(map(str, error["loc"][: len(path) + 1]))
    if len(path) < len(error["loc"]) and error["type"] != "missing":
        message = f"{name} must be {_FORMS[name.rpartition('.')[2]]}."
    elif error["type"] == "extra_forbidden":
        message = f"The parameter '{name}' is not supported."
    elif error["type"] == "literal_error":
        message = f"{name} is supported only as {error['ctx']['expected']}."
    else:
        message = f"{name or 'The body'}: {error['msg']}."
    return InputError(message, field=name or None)
