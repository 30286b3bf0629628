from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from kvdash.accounts.access import UserRequest
from kvdash.audits.models import Finding, Pair
from kvdash.audits.models.findings import STATES
from kvdash.audits.services import pairs, silences
from kvdash.planning.links import check_url
from kvdash.web.figures import badge
from kvdash.web.listing import Column, Listing
from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.errors import InputError
from kvdash_inference.hardware.units import parse_number

MOST_OTHERS = 10
SILENCES = {1: "an hour", 8: "8 hours", 24: "a day", 168: "a week", 720: "30 days"}

FINDINGS = Listing(
    "findings",
    [
        Column("Severity", "severity", show=badge),
        Column("Finding", "title", link=Finding.get_absolute_url),
        Column("Target", "target", link=lambda finding: finding.target_url),
        Column("Type", "target_kind"),
        Column("State", "shown_state", show=badge),
        Column("From", "origin"),
        Column("Opened", "opened_at"),
        Column("Silence ends", "silenced_until"),
    ],
    order="-rank",
)


def index(request: UserRequest) -> HttpResponse:
    state = request.GET.get("state", "unresolved")
    context = {
        "state": state,
        "states": ("unresolved", *STATES),
        "silence_count": Finding.objects.in_state("silenced").count(),
    }
    rows = Finding.objects.in_state(state).listed()
    return FINDINGS.respond(request, rows, "audits/findings.html", context)


def show(request: UserRequest, finding_id: int) -> HttpResponse:
    finding = get_object_or_404(Finding, pk=finding_id)
    remedies = [remedy | {"url": check_url(CheckRequest.from_json(remedy["request"]))} for remedy in finding.remedies]
    beside = Finding.objects.about(finding.target_kind, finding.target_id or 0).unresolved()
    others = beside.exclude(pk=finding.pk).gravest_first()[:MOST_OTHERS]
    context = {"finding": finding, "remedies": remedies, "others": others, "silences": SILENCES}
    return render(request, "audits/finding.html", context | {"check_url": _check_of(finding)})


def _check_of(finding: Finding) -> str | None:
    """A pair's check, which counts users at the same length as the finding."""
    pair = Pair.objects.filter(pk=finding.target_id or 0).first() if finding.is_of_open_pair else None
    return check_url(CheckRequest.from_json(pair.request), finding.evidence.get("context")) if pair else None


@require_POST
def apply_remedy(request: UserRequest, finding_id: int) -> HttpResponse:
    finding, summary = get_object_or_404(Finding, pk=finding_id), request.POST.get("summary", "")
    try:
        run = pairs.apply_remedy(request.caller, finding, summary)
    except InputError as error:
        messages.error(request, str(error))
        return redirect(finding)
    messages.success(request, f"{finding.target} was changed. {summary}")
    return redirect(run)


@require_POST
def acknowledge(request: UserRequest, finding_id: int) -> HttpResponse:
    return redirect(silences.acknowledge(request.caller, get_object_or_404(Finding, pk=finding_id)))


@require_POST
def silence(request: UserRequest, finding_id: int) -> HttpResponse:
    finding = get_object_or_404(Finding, pk=finding_id)
    hours = parse_number(request.POST.get("hours"), field="hours")
    return redirect(silences.silence(request.caller, finding, hours))


@require_POST
def reopen(request: UserRequest, finding_id: int) -> HttpResponse:
    return redirect(silences.reopen(request.caller, get_object_or_404(Finding, pk=finding_id)))
