"""Finds an engine's arguments in YAML: compose, Kubernetes, a bare list, or a `--config` file."""

import json
import re
import textwrap
from collections.abc import Iterator
from typing import Any

from kvdash_inference.commands.invocations import Invocation, InvocationFinder
from kvdash_inference.commands.shell import split_words
from kvdash_inference.errors import InputError
from kvdash_inference.parsing.yaml_reader import YamlReader

MAX_VALUES = 20_000
MAX_DEPTH = 32

_WORD_KEYS = ("entrypoint", "command", "args")


def invocations_in_yaml(text: str, finder: InvocationFinder) -> list[Invocation]:
    documents = _load(text)
    containers = [node for node in _mappings(documents) if any(key in node for key in _WORD_KEYS)]
    if containers:
        found = [each for container in containers for each in _container(container, finder)]
        # Probes and side-cars have commands too, so an image that names an engine wins.
        return [each for each in found if each.has_engines_image] or found
    return [each for document in documents for each in _fragment(document, finder)]


def _load(text: str) -> list[Any]:
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    if all(line.startswith(("- ", "#")) for line in lines):
        text = "\n".join(lines)  # a copied list loses the indent of its first line only
    try:
        reader = YamlReader(textwrap.dedent(text), max_values=MAX_VALUES, max_depth=MAX_DEPTH)
        return reader.documents()
    except InputError as error:
        raise InputError(str(error), field="command") from error


def _mappings(documents: list[Any]) -> Iterator[dict[str, Any]]:
    """Every mapping once, however often an alias repeats it."""
    pending, seen = list(documents), set()
    while pending:
        node = pending.pop()
        if isinstance(node, list):
            pending += node
        elif isinstance(node, dict) and id(node) not in seen:
            seen.add(id(node))
            pending += node.values()
            yield node


def _container(node: dict[str, Any], finder: InvocationFinder) -> list[Invocation]:
    # Compose and Kubernetes both write $$ for the $ that the container's shell is to see.
    words = [word.replace("$$", "$") for key in _WORD_KEYS for word in _words(node.get(key))]
    image = node["image"] if isinstance(node.get("image"), str) else ""
    environment = _environment(node.get("environment") or node.get("env"))
    return finder.in_container(image, words, environment)


def _words(value: Any) -> list[str]:
    if isinstance(value, str):
        return [word for statement in split_words(value) for word in statement]
    items = [item for item in value if isinstance(item, str)] if isinstance(value, list) else []
    return [word for item in items for word in _item_words(item)]


def _item_words(item: str) -> list[str]:
    """People write `- --max-model-len 8192` as one item."""
    return _words(item) if re.match(r"--[\w.-]+\s", item) else [item]


def _environment(value: Any) -> dict[str, str]:
    pairs = list(value.items()) if isinstance(value, dict) else []
    for item in value if isinstance(value, list) else []:
        if isinstance(item, dict):
            pairs.append((item.get("name"), item.get("value")))
        else:
            pairs.append(str(item).partition("=")[::2])
    return {name: text for name, text in pairs if isinstance(name, str) and isinstance(text, str)}


def _fragment(document: Any, finder: InvocationFinder) -> list[Invocation]:
    if isinstance(document, list):
        return finder.in_container("", _words(document), {})
    # A manifest's keys, unlike a config file's, have capitals.
    if isinstance(document, dict) and document and all(key == key.lower() for key in document):
        words = [word for key, value in document.items() for word in _config_entry(key, value)]
        return [Invocation(finder.usual, words, {}, is_config_file=True)]
    return []


def _config_entry(key: str, value: Any) -> list[str]:
    flag = f"--{key.lstrip('-')}"
    if isinstance(value, list):
        return [flag, *map(str, value)]
    if isinstance(value, dict):
        return [f"{flag}={json.dumps(_typed(value))}"]
    if value.lower() in ("", "null", "~"):
        return []
    # What `disable-...: false` asks for is the default, and some of those flags have no opposite.
    off = [] if flag.startswith("--disable") else [f"--no-{flag[2:]}"]
    return {"true": [flag], "false": off}.get(value.lower(), [f"{flag}={value}"])


def _typed(node: Any) -> Any:
    """A nested value becomes a JSON argument, where numbers and switches must not be quoted."""
    if isinstance(node, dict):
        return {key: _typed(value) for key, value in node.items()}
    if isinstance(node, list):
        return [_typed(value) for value in node]
    is_literal = re.fullmatch(r"true|false|null|-?(0|[1-9][0-9]{0,17})(\.[0-9]{1,18})?", node)
    return json.loads(node) if is_literal else node
