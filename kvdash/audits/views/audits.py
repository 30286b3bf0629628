from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.views.decorators.http import require_POST

from kvdash.accounts.access import UserRequest, requires
from kvdash.accounts.roles import Role
from kvdash.audits.declared.definition import Definition
from kvdash.audits.declared.schedule import time_zones
from kvdash.audits.forms import AuditForm
from kvdash.audits.models import Audit, Run
from kvdash.audits.rules.policy import Policy
from kvdash.audits.services import audits
from kvdash.web.figures import badge, number
from kvdash.web.forms import errors_into, form_page
from kvdash.web.listing import Column, Listing

AUDITS = Listing(
    "audits",
    [
        Column("Name", "name", link=Audit.get_absolute_url),
        Column("Last result", "last_status", show=badge),
        Column("Last run", "last_run_at"),
        Column("Schedule", lambda audit: audit.schedule.explain() if audit.enabled else "Off"),
        Column("Next run", "next_run_at"),
    ],
    order="name",
)
RUNS = Listing(
    "runs",
    [
        Column("Run", "id", link=Run.get_absolute_url),
        Column("Result", "status", show=badge),
        Column("Due", "due_at"),
        Column("Started by", "trigger"),
        Column("Targets", "target_count", show=number, numeric=True),
        Column("Findings", "finding_count", show=number, numeric=True),
        Column("Changes", "change_count", show=number, numeric=True),
    ],
)


def index(request: UserRequest) -> HttpResponse:
    return AUDITS.respond(request, Audit.objects.with_last_run(), "audits/audits.html")


def show(request: UserRequest, audit_id: int) -> HttpResponse:
    audit = get_object_or_404(Audit.objects.with_last_run(), pk=audit_id)
    context = {
        "audit": audit,
        "policy": Policy.from_json(audit.policy),
        "pair_count": audit.pairs.count(),
    }
    runs = audit.runs.defer("changes", "targets")
    return RUNS.respond(request, runs, "audits/audit.html", context)


@requires(Role.OPERATOR)
def edit(request: UserRequest, audit_id: int | None = None) -> HttpResponse:
    audit = None if audit_id is None else get_object_or_404(Audit, pk=audit_id)
    form = AuditForm(request.POST or None, initial=AuditForm.initial_of(audit))
    if form.is_valid():
        with errors_into(form):
            definition = Definition.from_json(form.definition())
            return redirect(audits.save_audit(request.caller, definition, audit))
    title = f"Edit {audit}" if audit else "New audit"
    back = audit or "audits:audits"
    return form_page(request, form, title, back=back, template="audits/edit.html", zones=time_zones())


@require_POST
def delete(request: UserRequest, audit_id: int) -> HttpResponse:
    audit = get_object_or_404(Audit, pk=audit_id)
    audits.delete_audit(request.caller, audit)
    messages.success(request, f"{audit} was deleted.")
    return redirect("audits:audits")
