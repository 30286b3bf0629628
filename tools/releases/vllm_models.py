"""The features that each of vLLM's models lacks, read from its classes without importing them.

A model has a feature if it inherits that feature's interface. Importing every model would take
minutes, and libraries that only a GPU host has.
"""

import ast
from collections.abc import Iterator, Mapping
from functools import cache
from importlib.util import resolve_name
from pathlib import Path

from kvdash_inference.commands.release_table import Fact

_INTERFACES = {"enable_lora": "SupportsLoRA", "pipeline_parallel_size": "SupportsPP"}
_GENERATING = ("ForCausalLM", "ForConditionalGeneration", "LMHeadModel")


def lacking_features(root: Path, models: Mapping[str, tuple[str, str]]) -> Iterator[Fact]:
    """`root` holds the package, and `models` is its registry: each architecture's module and class."""
    for architecture, (module, name) in models.items():
        # An EAGLE head is never served alone.
        if not architecture.endswith(_GENERATING) or architecture.startswith("Eagle"):
            continue
        if not module.startswith("vllm."):
            module = f"vllm.model_executor.models.{module}"
        if ancestors := set(_ancestors(root, module, name)):
            lacking = (setting for setting, interface in _INTERFACES.items() if interface not in ancestors)
            yield from (Fact("lacks", architecture, setting) for setting in lacking)


def _ancestors(root: Path, module: str, name: str) -> Iterator[str]:
    """The class and all its bases in the package. Nothing, if it cannot be found."""
    found = _definitions(root, module).get(name)
    if isinstance(found, tuple):
        yield from _ancestors(root, *found)
    elif found:
        yield found.name
        for base in found.bases:
            yield from _ancestors(root, module, ast.unparse(base).partition("[")[0])


@cache
def _definitions(root: Path, module: str) -> dict[str, ast.ClassDef | tuple[str, str]]:
    """Each name's class, or where it is imported from. The last wins, which is NVIDIA's."""
    path = root.joinpath(*module.split("."))
    is_package = path.is_dir()
    file = path / "__init__.py" if is_package else path.with_suffix(".py")
    if not file.exists():
        return {}
    package = module if is_package else module.rpartition(".")[0]
    nodes = ast.walk(ast.parse(file.read_bytes()))
    statements = (node for node in nodes if isinstance(node, ast.ClassDef | ast.ImportFrom))
    found: dict[str, ast.ClassDef | tuple[str, str]] = {}
    for node in sorted(statements, key=lambda node: node.lineno):
        if isinstance(node, ast.ClassDef):
            found[node.name] = node
        elif (source := resolve_name("." * node.level + (node.module or ""), package)) != module:
            found |= {alias.asname or alias.name: (source, alias.name) for alias in node.names}
    return found
