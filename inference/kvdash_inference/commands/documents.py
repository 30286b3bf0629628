"""Finds vLLM's arguments in YAML: a compose file, a Kubernetes manifest, a bare list, or vLLM's own `--config` file."""

import json
import re
import textwrap
from collections.abc import Iterator
from typing import Any

import yaml

from kvdash_inference.commands.shell import Invocation, invocations_in_container, split_words
from kvdash_inference.errors import InputError

MAX_NODES = 20_000
MAX_DEPTH = 32

_WORD_KEYS = ("entrypoint", "command", "args")


def invocations_in_yaml(text: str) -> list[Invocation]:
    documents = _load(text)
    containers = [node for node in _mappings(documents) if any(key in node for key in _WORD_KEYS)]
    if containers:
        found = [each for container in containers for each in _container(container)]
        # Probes and side-cars have commands too; where an image names vLLM, only that one counts.
        return [each for each in found if each.image and "vllm" in each.image] or found
    return [each for document in documents for each in _fragment(document)]


def _load(text: str) -> list[Any]:
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    if all(line.startswith(("- ", "#")) for line in lines):
        text = "\n".join(lines)  # a copied list loses the indent of its first line only
    try:
        # BaseLoader builds only text, lists and mappings, so `0.90` and `32k` stay as they were typed.
        return list(yaml.load_all(textwrap.dedent(text), Loader=yaml.BaseLoader))
    except RecursionError as error:
        raise _too_large() from error
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        # PyYAML's own message quotes the line, which may hold a secret.
        where = f" at line {mark.line + 1}" if mark else ""
        raise InputError(f"This YAML cannot be read{where}. Check its indents and quotes.", field="command") from None


def _mappings(documents: list[Any]) -> Iterator[dict[str, Any]]:
    """Every mapping, counting a node each time an alias repeats it."""
    pending, nodes, seen = [(document, 0) for document in documents], 0, set()
    while pending:
        node, depth = pending.pop()
        nodes += 1 + (len(node) // 64 if isinstance(node, str) else 0)
        if nodes > MAX_NODES or depth > MAX_DEPTH:
            raise _too_large()
        if isinstance(node, dict) and id(node) not in seen:
            seen.add(id(node))
            yield node
        children = node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()
        pending += [(child, depth + 1) for child in children]


def _too_large() -> InputError:
    return InputError(
        f"This YAML has more than {MAX_NODES:,} values or {MAX_DEPTH} levels. Paste only vLLM's container.",
        field="command",
    )


def _container(node: dict[str, Any]) -> list[Invocation]:
    if isinstance(merged := node.get("<<"), dict):
        node = merged | node
    # Compose and Kubernetes both write $$ for the $ that the container's shell is to see.
    words = [word.replace("$$", "$") for key in _WORD_KEYS for word in _words(node.get(key))]
    image = node["image"] if isinstance(node.get("image"), str) else None
    return invocations_in_container(image, words, _environment(node.get("environment") or node.get("env")))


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
        pairs.append((item.get("name"), item.get("value")) if isinstance(item, dict) else str(item).partition("=")[::2])
    return {name: text for name, text in pairs if isinstance(name, str) and isinstance(text, str)}


def _fragment(document: Any) -> list[Invocation]:
    if isinstance(document, list):
        return invocations_in_container(None, _words(document), {})
    if isinstance(document, dict) and document:
        return [Invocation([word for key, value in document.items() for word in _config_entry(key, value)], {})]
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
