"""A run as a file to pass on."""

from typing import Any

from django.http import HttpResponse, JsonResponse
from django.template.loader import render_to_string
from django.utils.http import content_disposition_header

from kvdash.audits.models import Run
from kvdash.web.spreadsheets import csv_response
from kvdash_inference.errors import InputError

_HEADER = (
    "Type",
    "Target",
    "Verdict",
    "Finding",
    "Severity",
    "Change",
    "Message",
    "Evidence",
    "Remedies",
)
_FIELDS = ("id", "trigger", "status", "due_at", "finished_at", "changes", "targets")


def export(run: Run, form: str) -> HttpResponse:
    name = f"audit-{run.audit_id}-run-{run.pk}"
    if form == "csv":
        return csv_response(name, _HEADER, _rows(run))
    if form == "html":
        response = HttpResponse(render_to_string("audits/report.html", {"run": run}))
    elif form == "json":
        fields = {name: getattr(run, name) for name in _FIELDS}
        response = JsonResponse({"audit": run.audit.name, **fields})
    else:
        raise InputError("format must be html, csv or json.", field="format")
    return download(response, f"{name}.{form}")


def download(response: HttpResponse, filename: str) -> HttpResponse:
    response["Content-Disposition"] = content_disposition_header(True, filename) or ""
    return response


def _rows(run: Run) -> list[list[Any]]:
    """One for each finding, for each target without any, and for each finding that resolved."""
    changes = {(each["kind"], each["name"], each["what"]): each["change"] for each in run.changes}
    rows: list[list[Any]] = []
    for target in run.targets:
        kind, name, verdict = target["kind"], target["name"], target["verdict"]
        if not target["findings"]:
            rows.append([kind, name, verdict, "", "", "", target.get("note", "")])
        for found in target["findings"]:
            title, change = found["title"], changes.get((kind, name, found["title"]))
            rows.append([kind, name, verdict, title, found["severity"], change, *_details(found)])
    for (kind, name, title), change in changes.items():
        if change == "resolved":
            rows.append([kind, name, "", title, "", change])
    return [row + [""] * (len(_HEADER) - len(row)) for row in rows]


def _details(found: dict[str, Any]) -> tuple[str, str, str]:
    evidence = "; ".join(f"{name}={value}" for name, value in found["evidence"].items())
    return found["message"], evidence, " ".join(remedy["summary"] for remedy in found["remedies"])
