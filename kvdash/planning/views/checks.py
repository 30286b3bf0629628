"""Stored checks and warnings."""

from django import forms
from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST

from kvdash.accounts.access import UserRequest
from kvdash.planning.answers import EngineAnswer
from kvdash.planning.models import Check, StoredWarning
from kvdash.planning.services import checks as services
from kvdash.profiles.forms import typed
from kvdash.web.figures import badge, number
from kvdash.web.forms import errors_into
from kvdash.web.listing import Column, Listing

CHECKS = Listing(
    "checks",
    [
        Column("Name", "name", link=Check.get_absolute_url),
        Column("Verdict", "verdict", show=badge),
        Column("Engine", "engine"),
        Column("Card", "gpu"),
        Column("Cards", "gpu_count", numeric=True),
        Column("Asked", "asked_max_model_len", show=number, numeric=True),
        Column("Granted", "max_model_len", show=number, numeric=True),
        Column("By", "created_by"),
        Column("When", "created_at"),
    ],
    order="-created_at",
    actions="planning/_check_actions.html",
)


class NameForm(forms.Form):
    name = typed("Name", required="required")


def _check_of(warning: StoredWarning) -> str:
    return reverse("planning:stored-check", args=[warning.raised_by_id]) if warning.raised_by_id else ""


WARNINGS = Listing(
    "warnings",
    [Column("When", "created_at"), Column("Name", "name", link=_check_of), Column("Message", "message")],
    search=["code"],
)


def index(request: UserRequest) -> HttpResponse:
    return CHECKS.respond(request, Check.objects.defer("request", "result"), "planning/checks.html")


def stored(request: UserRequest, check_id: int) -> HttpResponse:
    """Its form renames it."""
    check = get_object_or_404(Check, pk=check_id)
    form = NameForm(request.POST or None, initial={"name": check.name})
    if form.is_valid():
        with errors_into(form):
            services.rename_check(request.caller, check, form.cleaned_data["name"])
            messages.success(request, f"Renamed to {check.name}.")
            return redirect(check)
    given = check.asked.settings.to_json()
    resolved = {name: value for name, value in (check.answer.settings | given).items() if value is not None}
    context = {
        "check": check,
        "form": form,
        "model": services.model_label(check.asked),
        "answer": EngineAnswer(check.asked, check.answer),
        "settings": [(name, value, name in given) for name, value in resolved.items()],
    }
    return render(request, "planning/stored_check.html", context)


@require_POST
def delete(request: UserRequest, check_id: int) -> HttpResponse:
    check = get_object_or_404(Check, pk=check_id)
    services.delete_check(request.caller, check)
    messages.success(request, f"Deleted the check {check.name}.")
    return redirect("planning:checks")


def warnings(request: UserRequest) -> HttpResponse:
    return WARNINGS.respond(request, StoredWarning.objects.all(), "planning/warnings.html")
