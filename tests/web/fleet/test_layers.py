"""Only `services` changes hosts, deployments, replicas and verifications."""

import ast

from support.project import ROOT

FLEET = ROOT / "kvdash" / "fleet"
WRITES = {
    "save",
    "delete",
    "create",
    "bulk_create",
    "bulk_update",
    "get_or_create",
    "update_or_create",
}


def writes_in(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
            method, receiver = node.func.attr, ast.unparse(node.func.value)
            # A dict's `update` takes a mapping, and a queryset's only keywords.
            if receiver not in ("services", "router") and (method in WRITES or (method == "update" and not node.args)):
                yield f"{path.name}:{node.lineno}"


def test_nothing_outside_services_writes_to_the_database():
    outside = [path for path in FLEET.rglob("*.py") if not {"services", "migrations"} & set(path.parts)]

    assert list(writes_in(FLEET / "services" / "replicas.py"))
    assert [write for path in outside for write in writes_in(path)] == []
