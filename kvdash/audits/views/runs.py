from typing import Any

from django.core.paginator import Paginator
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from kvdash.accounts.access import UserRequest
from kvdash.audits.exports import export
from kvdash.audits.models import Audit, Run
from kvdash.audits.rules.finding import SEVERITIES
from kvdash.audits.services import runs
from kvdash.web.listing import ROWS_A_PAGE


@require_POST
def start(request: UserRequest, audit_id: int) -> HttpResponse:
    return redirect(runs.run_now(request.caller, get_object_or_404(Audit, pk=audit_id)))


def show(request: UserRequest, run_id: int) -> HttpResponse:
    run = get_object_or_404(Run.objects.select_related("audit"), pk=run_id)
    if "format" in request.GET:
        return export(run, request.GET["format"])
    targets = sorted(run.targets, key=_gravity, reverse=True)
    page = Paginator(targets, ROWS_A_PAGE).get_page(request.GET.get("page"))
    context = {"run": run, "page": page, "changes": run.changes[:ROWS_A_PAGE]}
    return render(request, "audits/run.html", context)


def _gravity(target: dict[str, Any]) -> int:
    return max((SEVERITIES.index(found["severity"]) for found in target["findings"]), default=-1)
