"""A file's YAML documents, as people and tools write them."""

import json
import re
from collections.abc import Iterator
from typing import Any

import yaml

from kvdash_inference.errors import InputError
from kvdash_inference.manifests.nodes import Block, Extent, Items, Scalar, Source, extent_of
from kvdash_inference.parsing.errors import LineError
from kvdash_inference.parsing.yaml_reader import YamlReader

MAX_VALUES = 1_000_000
MAX_DEPTH = 64

_NULLS = frozenset(("", "~", "null", "Null", "NULL"))
_PLACEHOLDER = re.compile(r"(?<=[:-] )\{\{[^\n]{2,200}\}\}(?=[ \t\r]*$)", re.MULTILINE)
_FENCE = re.compile(r"^```\w*", re.MULTILINE)
_GO_TEMPLATE = re.compile(r"^[ \t]*\{\{-? ?(if|range|with|include|define)\b", re.MULTILINE)
_JSON_LITERAL = re.compile(r"true|false|null|-?(0|[1-9][0-9]{0,17})(\.[0-9]{1,18})?")


def read_documents(source: Source) -> list[Any]:
    try:
        return _ManifestReader(Extent(source, 0, len(source.text))).nodes()
    except InputError:
        if template := _GO_TEMPLATE.search(source.text):
            problem = "this is a chart's template. Give the output of `helm template` instead."
            raise LineError(source.line_at(template.start()), problem) from None
        raise


def read_inner(text: str) -> Block:
    """YAML that is itself a value. Its places are known if it stands as a `|` block, or is a file."""
    extent = extent_of(text)
    if extent and extent.text.startswith("|"):
        extent = extent.part(extent.text.find("\n"), len(extent.text))
    elif not extent or extent.text != text:
        extent = None
    try:
        documents = _ManifestReader(extent, text).nodes()
    except LineError as error:
        raise LineError(error.line + (extent.place.line - 1 if extent else 0), error.problem) from None
    return next((each for each in documents if isinstance(each, Block)), Block())


def option_words(options: Block) -> Iterator[str]:
    """The arguments that a mapping of options stands for, as in the file of `--config`."""
    for key, value in options.items():
        flag = f"--{key.lstrip('-')}"
        if isinstance(value, dict):
            yield f"{flag}={json.dumps(_typed(value))}"
        elif isinstance(value, list):
            yield from (flag, *options.texts(key))
        elif value is None:
            continue
        elif value.lower() == "true":
            yield flag
        elif value.lower() == "false":
            # What `disable-...: false` asks for is the default, and some of those have no opposite.
            yield from [] if flag.startswith("--disable") else [f"--no-{flag[2:]}"]
        else:
            yield from [f"{flag}={value}"] if value.startswith("-") else [flag, value]


def _typed(node: Any) -> Any:
    """A nested value becomes a JSON argument, where numbers and switches must not be quoted."""
    if isinstance(node, dict):
        return {key: _typed(value) for key, value in node.items()}
    if isinstance(node, list):
        return [_typed(value) for value in node]
    return json.loads(node.lower()) if node and _JSON_LITERAL.fullmatch(node.lower()) else node


def _mended(text: str) -> str:
    """Each character stays in its place. `{{TOKEN}}` is text to its author, and no YAML."""
    text = text.replace("\N{NO-BREAK SPACE}", " ")
    text = _FENCE.sub(lambda fence: " " * len(fence[0]), text)
    return _PLACEHOLDER.sub(lambda found: '"{{' + "_" * (len(found[0]) - 6) + '}}"', text)


class _ManifestReader(YamlReader):
    def __init__(self, extent: Extent | None, text: str = "") -> None:
        super().__init__(_mended(extent.text if extent else text), max_values=MAX_VALUES, max_depth=MAX_DEPTH)
        self._extent = extent
        self._last_end = 0

    def nodes(self) -> list[Any]:
        return [document for document in self.documents() if document is not None]

    def finished(self, value: Any, event: Any) -> Any:
        node: Scalar | Items | Block
        start, end = event.start_mark.index, event.end_mark.index
        if isinstance(event, yaml.ScalarEvent | yaml.AliasEvent):
            self._last_end = end
            if isinstance(event, yaml.AliasEvent):
                return value
            if value in _NULLS and not event.style:
                return None
            node = Scalar(value)
        else:
            node = Items(value) if isinstance(value, list) else Block(value)
            node.is_flow = bool(event.flow_style)
            self._last_end = max(self._last_end, end)
        if self._extent:
            node.extent = self._extent.part(start, self._last_end)
        return node
