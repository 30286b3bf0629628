"""Where SGLang keeps its parser, its variables and its models."""

import argparse
import re
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from kvdash_inference.commands.release_table import Fact
from tools.releases import source

_VARIABLE_TYPES = {"EnvBool": "bool", "EnvInt": "int", "EnvFloat": "float"}
_NEED_REAL_LIBRARIES = ("sglang.srt.utils.hf_transformers_patches", "sglang.srt.sampling.custom_logit_processor")


def build_parser() -> argparse.ArgumentParser:
    """That of `python -m sglang.launch_server`."""
    import torch

    # Older releases ask torch about the CPU as it no longer can, and need an older Transformers.
    torch._C._cpu._is_amx_tile_supported = lambda: False
    source.stub_out("transformers", "huggingface_hub", *_NEED_REAL_LIBRARIES)
    from sglang.srt.server_args import ServerArgs

    parser = argparse.ArgumentParser(prog="sglang serve")
    ServerArgs.add_cli_args(parser)
    return parser


def server_parser(parser: argparse.ArgumentParser) -> argparse.ArgumentParser:
    """Without the flags that are there only to stop a launch that still has them."""
    server = argparse.ArgumentParser(add_help=False)
    for action in parser._actions:
        if not _stops(parser, action):
            server._add_action(_under_own_name(action) if action.nargs == 0 else action)
    return server


def other_facts(parser: argparse.ArgumentParser) -> Iterator[Fact]:
    spec = find_spec("sglang.srt.server_args")
    assert spec and spec.origin
    folder = Path(spec.origin).parent
    for path in (folder / "models").rglob("*.py"):
        yield from (Fact("model", name, "runs") for name in _entry_classes(path.read_text()))
    for path in folder.glob("environ.py"):
        for name, kind in re.findall(r"(?m)^    (SGLANG_\w+) = (Env\w+)", path.read_text()):
            yield Fact("variable", name, _VARIABLE_TYPES.get(kind, "text"))
    # Before it had a file of its variables, too.
    yield Fact("variable", "SGLANG_ALLOW_OVERWRITE_LONGER_CONTEXT_LEN", "bool")


def _stops(parser: argparse.ArgumentParser, action: argparse.Action) -> bool:
    if type(action).__name__ != "DeprecatedAction":
        return False
    try:
        action(parser, argparse.Namespace(), [], action.option_strings[0])
    except (ValueError, SystemExit):
        return True
    return False


def _under_own_name(action: argparse.Action) -> argparse.Action:
    """A deprecated switch may store a word under the flag that replaces it."""
    if type(action).__name__ != "DeprecatedStoreConstAction":
        return action
    return argparse._StoreTrueAction(action.option_strings, action.option_strings[0][2:].replace("-", "_"))


def _entry_classes(code: str) -> list[str]:
    assigned = " ".join(re.findall(r"(?m)^ *EntryClass = (\[[^\]]*\]|\w+)", code))
    return re.findall(r"\b[A-Z]\w+", re.sub(r"#.*", "", assigned))
