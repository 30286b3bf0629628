"""An engine is one folder and one line of the registry: nothing else may list or compare engines by name."""

import ast
import re

from kvdash_inference.engines.registry import ENGINES, OWN_ENGINE
from support.project import ROOT

FOLDERS = ROOT / "inference" / "kvdash_inference" / "engines"
# Our own engine has the project's name, which has other uses. It counts only on a line that speaks of an engine.
OTHERS = {word for engine in ENGINES.values() if engine is not OWN_ENGINE for word in (engine.name, engine.title)}


def is_engines_name(text, line):
    return text in OTHERS or (text == OWN_ENGINE.name and bool(re.search(r"\bengine\b", line)))


def names_in_python(source):
    lines = source.splitlines()
    constants = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Constant))
    return [node.value for node in constants if is_engines_name(node.value, lines[node.lineno - 1])]


def names_in_markup(source):
    quoted = ((text, line) for line in source.splitlines() for text in re.findall(r"""["']([\w-]+)["']""", line))
    return [text for text, line in quoted if is_engines_name(text, line)]


def test_a_comparison_with_a_name_would_be_found():
    assert names_in_python('a = b.engine == "kvdash" or c in ("sglang", "x")') == ["kvdash", "sglang"]
    assert names_in_markup('{% if server.engine == "vllm" %}') == ["vllm"]


def test_no_engine_is_named_outside_its_folder():
    found = {}
    for path in (*ROOT.glob("kvdash/**/*.py"), *ROOT.glob("inference/**/*.py")):
        own = ENGINES.get(path.parent.name) if path.parent.parent == FOLDERS else None
        if "migrations" not in path.parts:
            found[path] = [
                name for name in names_in_python(path.read_text()) if not (own and name in (own.name, own.title))
            ]
    for path in (*ROOT.glob("templates/**/*.html"), *ROOT.glob("static/js/*.js")):
        found[path] = names_in_markup(path.read_text())
    assert {str(path.relative_to(ROOT)): names for path, names in found.items() if names} == {}


def test_every_folder_is_in_the_registry():
    assert {path.parent.name for path in FOLDERS.glob("*/engine.py")} == set(ENGINES)
