"""What docs/architecture.md says of the source, where no import rule can hold it."""

import ast
import re
from collections import Counter

from support.project import ROOT

APPS = ("accounts", "audits", "fleet", "planning", "profiles")
WRITES = {
    "save",
    "delete",
    "create",
    "bulk_create",
    "bulk_update",
    "get_or_create",
    "update_or_create",
}


def sources(folder):
    return [path for path in (ROOT / folder).rglob("*.py") if "migrations" not in path.parts]


def writes_in(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
            method, receiver = node.func.attr, ast.unparse(node.func.value)
            if path.parent.name == "models" and method == "bulk_create":
                continue  # a queryset's own way to save, which only services call
            # A dict's `update` takes a mapping, and a queryset's only keywords.
            if receiver not in ("services", "router") and (method in WRITES or (method == "update" and not node.args)):
                yield f"{path.name}:{node.lineno}"


def test_nothing_outside_services_writes_to_the_database():
    paths = (path for app in APPS for path in sources(f"kvdash/{app}"))
    outside = [path for path in paths if "services" not in (path.stem, path.parent.name)]

    assert list(writes_in(ROOT / "kvdash/fleet/services/replicas.py"))
    assert [write for path in outside for write in writes_in(path)] == []


def test_no_two_classes_have_one_name():
    paths = (path for folder in ("kvdash", "inference", "kernels") for path in sources(folder))
    names = Counter(name for path in paths for name in re.findall(r"(?m)^class (\w+)", path.read_text()))

    assert names["CheckRequest"] == 1
    assert [name for name, count in names.items() if count > 1] == []
