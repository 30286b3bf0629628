"""Runs inside one release, in a process of its own, since no two releases can share one.

Each engine has a module here, under its name, with `build_parser`, `server_parser` and `other_facts`.
"""

import contextlib
import json
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from kvdash_inference.commands.release_table import Fact
from kvdash_inference.engines.base import EngineSpec
from tools.releases import parsers, source

ROOT = Path(__file__).parents[2]


class Probed(NamedTuple):
    facts: set[Fact]
    parsed: list[dict[str, Any]]
    """For each line, its values or an `error`."""


def probe(engine: EngineSpec, version: str, lines: list[list[str]] | None = None) -> Probed:
    """Each of `lines` holds the words that follow the engine's program."""
    folder = source.fetch(engine.package, version)
    command = [sys.executable, "-m", __name__, engine.name, str(folder)]
    asked = json.dumps(lines or [])
    done = subprocess.run(command, input=asked, stdout=subprocess.PIPE, text=True, cwd=ROOT, check=True)
    facts, parsed = json.loads(done.stdout)
    return Probed({Fact(*fact) for fact in facts}, parsed)


def _answer(name: str, folder: Path, lines: list[list[str]]) -> list[list[Any]]:
    reader = import_module(f"tools.releases.{name}")
    source.make_importable(folder)
    parser = reader.build_parser()
    server = reader.server_parser(parser)
    facts = [*parsers.flag_facts(server), *reader.other_facts(server)]
    return [facts, [parsers.parse(parser, words) for words in lines]]


if __name__ == "__main__":
    with contextlib.redirect_stdout(sys.stderr):
        answer = _answer(sys.argv[1], Path(sys.argv[2]), json.load(sys.stdin))
    json.dump(answer, sys.stdout)
