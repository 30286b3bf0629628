"""A fleet file's YAML as people save it: pasted, with keys in any case and typographic quotes."""

import json
from contextlib import suppress
from typing import Any

from kvdash_inference.errors import InputError
from kvdash_inference.parsing.errors import LineError
from kvdash_inference.parsing.text import decode
from kvdash_inference.parsing.yaml_reader import KeyPath, YamlReader
from kvdash_inference.parsing.yaml_reader import Section as Section

MAX_BYTES = 4 << 20
MAX_DEPTH = 24
MAX_VALUES = 1_000_000
_NULLS = ("", "~", "null", "Null", "NULL")
_PASTED = str.maketrans({"\N{NO-BREAK SPACE}": " ", "\N{ZERO WIDTH SPACE}": None, "\N{BYTE ORDER MARK}": None})


def read_document(content: bytes) -> Any:
    if len(content) > MAX_BYTES:
        raise InputError(f"The file is larger than the limit of {MAX_BYTES >> 20} MiB.")
    lines = ["" if line.startswith("```") else line for line in decode(content).translate(_PASTED).splitlines()]
    reader = _FleetFileReader("\n".join(lines), max_values=MAX_VALUES, max_depth=MAX_DEPTH)
    documents = [each for each in reader.documents() if each is not None]
    if len(documents) != 1:
        raise InputError("The file holds several documents: join them." if documents else "The file is empty.")
    return documents[0]


class _FleetFileReader(YamlReader):
    """A mapping under `model` is a config. It keeps its keys, and is typed as in JSON."""

    def key(self, text: str, line: int, section: Section, path: KeyPath) -> str:
        is_users_own = "model" in path or path[-2:] == ("manifests", "models")
        key = text if is_users_own else "_".join(text.lower().replace("-", " ").split())
        if key in section.lines:
            message = f"{key:.64} was given on line {section.lines[key]} already. Keep one."
            raise LineError(line, message)
        return key

    def plain_value(self, text: str, path: KeyPath) -> Any:
        if text in _NULLS:
            return None
        if "model" in path[:-1]:
            with suppress(ValueError):
                return json.loads(text.lower() if text in ("True", "False") else text)
        return text[1:-1] if text[0] in "“‘„" and text[-1] in "”’“" else text
