"""Where vLLM keeps its parser, its variables and its lists of models and quantisation methods."""

import argparse
import ast
import dataclasses
import inspect
import os
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from kvdash_inference.commands.release_table import Fact
from tools.releases.vllm_models import lacking_features

_VARIABLE_TYPES = {"bool": "bool", "int": "int", "float": "float", "Literal": "word"}


def build_parser() -> argparse.ArgumentParser:
    """That of the `vllm` program, so a line begins with `serve`."""
    os.environ.update(VLLM_NO_USAGE_STATS="1", VLLM_LOGGING_LEVEL="ERROR")
    from vllm import platforms

    class AnyGpu(platforms.interface.UnspecifiedPlatform):
        device_type = "cuda"

    platforms._current_platform = AnyGpu()
    from vllm.entrypoints.cli import serve

    parser = serve.FlexibleArgumentParser(prog="vllm")
    serve.ServeSubcommand().subparser_init(parser.add_subparsers(dest="subparser"))
    return parser


def server_parser(parser: argparse.ArgumentParser) -> argparse.ArgumentParser:
    [commands] = (each for each in parser._actions if each.dest == "subparser")
    return commands.choices["serve"]


def other_facts(parser: argparse.ArgumentParser) -> Iterator[Fact]:
    from vllm.model_executor.models import registry

    yield from (Fact("model", name, "runs") for name in registry._VLLM_MODELS)
    yield from lacking_features(Path(registry.__file__).parents[3], registry._VLLM_MODELS)
    dropped = getattr(registry, "_PREVIOUSLY_SUPPORTED_MODELS", ())
    yield from (Fact("model", name, "dropped") for name in dropped)
    yield from _later_choices(parser)
    yield from _json_keys(parser)
    yield from _variables()


def _later_choices(parser: argparse.ArgumentParser) -> Iterator[Fact]:
    """Where the parser takes any word for the sake of plugins, and the config then checks it."""
    from vllm.model_executor.layers.quantization import QUANTIZATION_METHODS

    words: dict[str, Iterable[str]] = {"quantization": QUANTIZATION_METHODS}
    for action in parser._actions:
        if action.dest in ("kv_cache_dtype", "moe_backend") and action.metavar:
            words[action.dest] = re.findall(r"\w+", str(action.metavar))
        elif action.dest == "attention_backend":
            registry = next(each for name, each in sys.modules.items() if name.endswith("attention.backends.registry"))
            words[action.dest] = ["auto", *registry.AttentionBackendEnum.__members__]
    return (Fact("choice", name, word) for name, each in words.items() for word in each)


def _json_keys(parser: argparse.ArgumentParser) -> Iterator[Fact]:
    """Of the flags that are parsed into a config class, where that refuses any other key."""
    for action in parser._actions:
        if not inspect.isfunction(action.type):
            continue
        converter = inspect.getclosurevars(action.type).nonlocals.get("return_type", action.type)
        config = next(iter(getattr(converter, "__defaults__", None) or ()), None)
        if getattr(config, "__pydantic_config__", {}).get("extra") == "forbid":
            keys = (field.name for field in dataclasses.fields(config))
            yield from (Fact("key", action.dest, key) for key in keys if not key.startswith("_"))


def _variables() -> Iterator[Fact]:
    from vllm import envs

    nodes = ast.walk(ast.parse(inspect.getsource(envs)))
    declared = (node for node in nodes if isinstance(node, ast.AnnAssign))
    annotations = {ast.unparse(node.target): ast.unparse(node.annotation) for node in declared}
    for name in (name for name in envs.environment_variables if name.startswith("VLLM_")):
        annotation = annotations.get(name, "").removeprefix("Optional[")
        types = (kind for prefix, kind in _VARIABLE_TYPES.items() if annotation.startswith(prefix))
        yield Fact("variable", name, next(types, "text"))
