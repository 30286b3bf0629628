"""0.1.0 dropped only what looked like a secret. This holds what it stored to today's rule, which keeps only values that
are known to be harmless. It calls that rule rather than copy it: a stricter one later on is as welcome here.
"""

import json
import re
from dataclasses import replace
from typing import Any

from django.db import migrations

from kvdash_inference.commands.secrets import is_plain_location
from kvdash_inference.engines.logs import syntax_of
from kvdash_inference.logs.arguments import without_secrets
from kvdash_inference.logs.first_error import harmless_words
from kvdash_inference.logs.startup_log import StartupLog

# Wherever a model's name was copied to.
_NAMING = {
    "planning.StoredDiagnosis": ("model", "report", "result"),
    "accounts.Activity": ("subject", "detail"),
    "audits.Pair": ("name", "request"),
    "audits.Finding": ("target", "message"),
    "audits.Run": ("changes", "targets"),
    "audits.Delivery": ("title", "body"),
}
# A key that began with a dash was quoted back as a flag. A real flag has several words in lower case.
_NO_FLAG = re.compile(r"(?<!\S)--(?![a-z]+(?:-[a-z0-9]{1,15})+,?(?:\s|$))[^\s,]+")


def forget_secrets(apps: Any, schema_editor: Any) -> None:
    def rows(label: str) -> Any:
        return apps.get_model(label).objects.using(schema_editor.connection.alias)

    for stored in rows("planning.StoredDiagnosis").iterator():
        _clean_diagnosis(stored)
    for check in rows("planning.Check").filter(source="api").iterator():
        _clean_warnings(check)
    models = {*rows("planning.StoredDiagnosis").values_list("model", flat=True)}
    models |= {model for pair in rows("audits.Pair") if isinstance(model := pair.request["model"], str)}
    if addresses := sorted(model for model in models if not is_plain_location(model)):
        for label, columns in _NAMING.items():
            for row in rows(label).iterator():
                _clean_addresses(row, columns, addresses)


def _clean_diagnosis(stored: Any) -> None:
    old = StartupLog.from_json(stored.report)
    syntax = syntax_of(old)
    kind, _, message = (old.error or "").partition(" ")
    error = old.error and f"{kind} {harmless_words(message)}".strip()
    log = replace(old, other_flags=without_secrets(old.other_flags, syntax), error=error)
    if log == old:
        return
    if old.error:
        stored.result["summary"] = stored.result["summary"].replace(old.error, error)
    if log.flags != old.flags:
        # The other flags end each command.
        first_flag = "|".join(re.escape(syntax.spelled(flag.name)) for flag in old.flags)
        for remedy in stored.result["remedies"]:
            start = re.split(f" (?:{first_flag})(?= |$)", remedy["command"])[0]
            remedy["command"] = f"{start} {syntax.line(log.flags)}"
    stored.report = log.to_json()
    stored.save(update_fields=["report", "result"])


def _clean_warnings(check: Any) -> None:
    for warning in check.result["warnings"]:
        if warning["code"] in ("flag_unknown", "secret_dropped") and _NO_FLAG.search(warning["message"]):
            warning["message"] = _NO_FLAG.sub("--…", warning["message"])
            check.save(update_fields=["result"])


def _clean_addresses(row: Any, columns: tuple[str, ...], addresses: list[str]) -> None:
    text = before = json.dumps([getattr(row, column) for column in columns])
    for number, address in enumerate(addresses, start=1):
        # A message quotes the start of a long one, and a pair's name has its end.
        for quoted in (address, address[:99], address[-100:]):
            text = text.replace(json.dumps(quoted)[1:-1], f"removed-address-{number}")
    if text != before:
        for column, value in zip(columns, json.loads(text), strict=True):
            setattr(row, column, value)
        row.save(update_fields=columns)


class Migration(migrations.Migration):
    dependencies = [
        ("accounts", "0001_initial"),
        ("audits", "0004_fill_ids_and_incidents"),
        ("planning", "0001_initial"),
    ]
    operations = [migrations.RunPython(forget_secrets, migrations.RunPython.noop)]
