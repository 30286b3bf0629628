"""Which values of a command or a log may be stored, linked and shown.

No list of what secrets look like is ever complete, so a value is kept only when it is known to be
harmless: its flag is a public one, and it has the form of a number, a name or a path. Any other
gives way to a shell variable.
"""

import json
import re
from collections.abc import Container

from kvdash_inference.commands.flags import Flag

MAX_VALUE_CHARS = 1000

_MODEL_STORE = re.compile(r"\b(?:s3|gs|az|hf|oci|pvc)://|\bhttps?://(?=(?:www\.)?(?:huggingface\.co|hf\.co)/)")
# An address, a login to a host, a query, or a further flag that a misplaced quote took in.
_MORE_THAN_A_NAME = re.compile(r"://|:[^:@]*@[\w-]+[./:]|\?[^?=]*=|\s--[a-z]")
_TOKEN = re.compile(r"(hf_|gh[pousr]_|AKIA)[A-Za-z0-9]{16,}|(sk|nvapi)-[\w-]{20,}")
_NAME = re.compile(r"[\w./\\~+,=:*$(){} -]*|[\w./\\~+,=@*$(){} -]*")
"""With a colon or an at sign, but not with both."""
_ANY_VARIABLE = re.compile(r"\$[\w{(]")
# A password may begin with a dollar sign, but is not then written in capitals alone.
_ONLY_A_VARIABLE = re.compile(r"\$([A-Z_]{2,64}\d?|\{[A-Z_]{2,64}\d?(:\?)?\}|\([A-Z_]{2,64}\d?\))")


def is_plain_location(text: str) -> bool:
    """Whether a model's name, folder or address has no place for credentials."""
    return not (_MORE_THAN_A_NAME.search(_MODEL_STORE.sub("", text)) or _TOKEN.fullmatch(text))


def has_plain_values(flag: Flag, json_keys: Container[str]) -> bool:
    """In JSON, or after a dot in the name, text and objects must stand under one of `json_keys`."""
    for text in flag.values:
        value = _parsed(text)
        for key in reversed(flag.name.removesuffix("+").split(".")[1:]):
            value = {key: value}
        if len(text) > MAX_VALUE_CHARS or not _is_plain(value, json_keys):
            return False
    return True


def has_variable(value: str) -> bool:
    """Then what the engine is given is not known."""
    return bool(_ANY_VARIABLE.search(value))


def names_no_value(flag: Flag) -> bool:
    """Whether it has only `true`, `false` or the names of variables, which any flag may keep."""
    return all(value.lower() in ("true", "false") or _ONLY_A_VARIABLE.fullmatch(value) for value in flag.values)


def placeholder(name: str) -> str:
    """A shell stops where it is not set, so that a server never starts without its key."""
    return f"${{{variable_for(name)}:?}}"


def variable_for(name: str) -> str:
    return re.sub(r"\W", "_", name, flags=re.ASCII).upper()


def _parsed(text: str) -> object:
    """As JSON, or else as it is. `...` stands for JSON that is broken or too deep to read."""
    try:
        return json.loads(text) if text.count("[") + text.count("{") < 50 else ...
    except ValueError:
        return ... if text.startswith(("{", "[")) else text


def _is_plain(value: object, json_keys: Container[str]) -> bool:
    if isinstance(value, str):
        return bool(_NAME.fullmatch(value)) and is_plain_location(value)
    if isinstance(value, list):
        return all(_is_plain(item, json_keys) for item in value)
    if isinstance(value, dict):
        return all(_is_plain_entry(key, item, json_keys) for key, item in value.items())
    return _is_numeric(value)


def _is_plain_entry(key: str, value: object, json_keys: Container[str]) -> bool:
    # A plugin's own settings are where passwords go, and one may be a number.
    if key.endswith("extra_config"):
        if not isinstance(value, dict):
            return False
        if not all(name in json_keys or isinstance(item, bool) for name, item in value.items()):
            return False
    if key in json_keys:
        return _is_plain(value, json_keys)
    return key.isidentifier() and _is_numeric(value)


def _is_numeric(value: object) -> bool:
    items = value if isinstance(value, list) else [value]
    return all(isinstance(item, int | float | None) for item in items)
