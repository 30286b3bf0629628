"""The check page. Its whole state is in its address."""

import json
from typing import Any

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils.html import format_html
from django.views.decorators.http import require_POST, require_safe

from kvdash.accounts.access import UserRequest, requires
from kvdash.accounts.roles import Role
from kvdash.planning.answers import answer_check, command_line_check
from kvdash.planning.check_form import CheckForm, pasted_fields, uploaded_fields
from kvdash.planning.links import query_string
from kvdash.planning.models import Check
from kvdash.planning.services.checks import store_check
from kvdash.profiles.lookup import StoredLookup
from kvdash.profiles.models import HardwareProfile
from kvdash.web.forms import field_at_fault, with_labels
from kvdash_inference.advice.check import check
from kvdash_inference.advice.request import NODE_FIELDS
from kvdash_inference.errors import InputError

_COMMON_CARDS = ("H100-80GB", "A100-80GB", "L40S", "L4", "RTX-4090", "cpu")


@require_safe
def ask(request: UserRequest) -> HttpResponse:
    """While one types, htmx asks for the outcome alone."""
    form = CheckForm(request.GET)
    fields = form.link_fields()
    context = {"form": form, "link": request.build_absolute_uri(_address(fields)), **_outcome(form, fields)}
    if "HX-Request" not in request.headers:
        return render(request, "planning/check.html", context)
    response = render(request, "planning/_problem.html" if "problem" in context else "planning/_outcome.html", context)
    response["HX-Replace-Url"] = _address(fields)
    if "problem" in context:
        response["HX-Retarget"], response["HX-Reswap"] = "#problem", "outerHTML"
    return response


@require_POST
@requires(Role.VIEWER)
def fill(request: UserRequest) -> HttpResponse:
    """A pasted command may hold a secret, so it comes by POST and never enters an address."""
    typed = CheckForm(request.POST).link_fields()
    try:
        if "file" in request.FILES:
            fields = typed | uploaded_fields(request.FILES["file"].read())  # type: ignore[union-attr]
        else:
            fields, warnings = pasted_fields(request.POST.get("command", ""))
            fields |= {name: typed.get(name) for name in ("gpu", "memory_gib", *NODE_FIELDS)}
            for warning in warnings:
                messages.warning(request, warning.message)
    except InputError as error:
        return HttpResponse(format_html('<p class="notice error">{}</p>', error))
    return HttpResponse(headers={"HX-Redirect": _address(fields)})


@require_POST
def save(request: UserRequest) -> HttpResponse:
    asked = CheckForm(request.GET).request()
    return redirect(store_check(request.caller, asked, check(asked, StoredLookup()), Check.Source.PAGE))


def _outcome(form: CheckForm, fields: dict[str, Any]) -> dict[str, Any]:
    if not form.is_complete():
        own = HardwareProfile.objects.order_by("-owned", "name").values_list("name", flat=True)[:4]
        return {"cards": [(name, _address(fields | {"gpu": name})) for name in dict.fromkeys([*own, *_COMMON_CARDS])]}
    try:
        asked, lookup = form.request(), StoredLookup()
        return {
            "answers": answer_check(asked, lookup, form.further_length()),
            "check_command": command_line_check(asked, lookup),
            "check_json": json.dumps(asked.to_json()),
        }
    except InputError as error:
        return {"problem": with_labels(form, error), "problem_field": field_at_fault(form, error)}


def _address(fields: dict[str, Any]) -> str:
    return f"{reverse('planning:check')}?{query_string(fields)}".rstrip("?")
