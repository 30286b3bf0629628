from collections.abc import Mapping
from typing import Any

from django.contrib import messages
from django.db.models import Count
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from kvdash.accounts.access import UserRequest, demand, requires
from kvdash.accounts.roles import Role
from kvdash.planning.diff_form import DiffForm, OptionsForm
from kvdash.planning.diffs import answer_diff, read_given, report_on, servers_of
from kvdash.planning.links import check_url
from kvdash.planning.models import StoredManifest
from kvdash.planning.services import manifests
from kvdash.web.figures import number
from kvdash.web.forms import errors_into, with_labels
from kvdash.web.listing import Column, Listing
from kvdash_inference.advice.diff import wording
from kvdash_inference.advice.diff.changes import shown
from kvdash_inference.advice.diff.markdown import as_markdown
from kvdash_inference.advice.diff.options import DiffOptions
from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.errors import InputError

MANIFESTS = Listing(
    "manifests",
    [
        Column("Name", "name", link=StoredManifest.get_absolute_url),
        Column("Servers", "server_count", show=number, numeric=True),
        Column("By", "stored_by"),
        Column("Stored", "stored_at"),
    ],
    order="name",
)


@requires(Role.VIEWER)
def ask(request: UserRequest) -> HttpResponse:
    """htmx asks for the outcome alone, so what was pasted stays in the browser's form."""
    form, context = DiffForm(request.POST or None, request.FILES or None), {}
    is_scripted = "HX-Request" in request.headers
    try:
        if "store" in request.POST:
            address = _store(request, form.asked()).get_absolute_url()
            return HttpResponse(headers={"HX-Redirect": address}) if is_scripted else redirect(address)
        if form.is_bound:
            context = _shown(answer_diff(form.asked()))
    except InputError as error:
        lead = f"{form['old'].label}: " * (error.field == "from")
        context = {"problem": lead + with_labels(form, error), "problem_field": error.field}
    template = "planning/_diff_outcome.html" if is_scripted else "planning/diff.html"
    return render(request, template, context | {"diff_form": form})


def _store(request: UserRequest, asked: Mapping[str, Any]) -> StoredManifest:
    demand(request.caller, Role.OPERATOR)
    servers = servers_of(read_given(asked["manifest"], "manifest"))
    if not asked["name"]:
        raise InputError("Give it a name to store it under.", field="name")
    return manifests.store_manifest(request.caller, asked["name"], servers, DiffOptions.from_json(asked))


def index(request: UserRequest) -> HttpResponse:
    rows = StoredManifest.objects.annotate(server_count=Count("servers"))
    return MANIFESTS.respond(request, rows, "planning/manifests.html")


def detail(request: UserRequest, manifest_id: int) -> HttpResponse:
    manifest = get_object_or_404(StoredManifest, pk=manifest_id)
    form = OptionsForm(request.POST or None, initial=OptionsForm.initial_of(manifest))
    context = _shown(report_on(manifest.declared_servers(), None, manifest.diff_options))
    if form.is_valid():
        with errors_into(form):
            manifests.change_options(request.caller, manifest, DiffOptions.from_json(form.cleaned_data))
            return redirect(manifest)
    return render(request, "planning/manifest.html", context | {"manifest": manifest, "form": form})


@require_POST
def delete(request: UserRequest, manifest_id: int) -> HttpResponse:
    manifest = get_object_or_404(StoredManifest, pk=manifest_id)
    manifests.delete_manifest(request.caller, manifest)
    messages.success(request, f"{manifest} was deleted.")
    return redirect("planning:manifests")


def _shown(report: Mapping[str, Any]) -> dict[str, Any]:
    """Those with trouble come first."""
    common = wording.common_warnings(report)
    servers = sorted(report["servers"], key=lambda server: wording.outcome(server) == "fits")
    is_short = any(map(wording.is_short, servers))
    return {
        "report": report,
        "state": "warning" if is_short and report["verdict"] == "fits" else report["verdict"],
        "servers": [_server(each, common) for each in servers],
        "closing": list(wording.closing(report)),
        "common": list(common.values()),
        "markdown": as_markdown(report),
    }


def _server(server: Mapping[str, Any], common: Mapping[str, str]) -> dict[str, Any]:
    changes = [(each["label"], shown(each["before"]), shown(each["after"])) for each in server.get("changes", ())]
    return {
        **server,
        "outcome": wording.outcome(server),
        "state": "warning" if wording.is_short(server) else server["verdict"],
        "setup": wording.setup(server),
        "place": wording.place(server),
        "warnings": wording.warnings(server, common),
        "changes": changes,
        "speed": wording.speed(server),
        "remedies_heading": wording.remedies_heading(server),
        "remedies": [each | {"steps": list(wording.steps(each))} for each in server["remedies"]],
        "check_url": check_url(CheckRequest.from_json(server["request"])) if "request" in server else None,
    }
