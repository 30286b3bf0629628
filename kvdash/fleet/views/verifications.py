from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from kvdash.accounts.access import UserRequest, requires
from kvdash.accounts.roles import Role
from kvdash.fleet.forms import VerifyForm
from kvdash.fleet.models import Verification
from kvdash.fleet.services import verifications as services
from kvdash.planning.check_form import CheckForm
from kvdash.planning.models import Check
from kvdash.planning.services.checks import store_check
from kvdash.profiles.lookup import StoredLookup
from kvdash.web.figures import badge, number, size
from kvdash.web.forms import errors_into, form_page
from kvdash.web.listing import Column, Listing
from kvdash_inference.advice.check import check as run_check

VERIFICATIONS = Listing(
    "verifications",
    [
        Column("Model", "deployment__model", link=Verification.get_absolute_url),
        Column("Outcome", lambda row: row.state, show=badge),
        Column("Device", "device_name"),
        Column("Host", "host_name"),
        Column("Weights", lambda row: "random" if row.deployment.has_random_weights else "real"),
        Column("By", "deployment__created_by"),
        Column("When", "created_at"),
    ],
)


def index(request: UserRequest) -> HttpResponse:
    return VERIFICATIONS.respond(request, Verification.objects.listed(), "fleet/verifications.html")


def detail(request: UserRequest, verification_id: int) -> HttpResponse:
    verifications = Verification.objects.select_related("deployment")
    verification = get_object_or_404(verifications, pk=verification_id)
    context = {
        "verification": verification,
        "deployment": verification.deployment,
        "figures": _figures(verification),
    }
    return render(request, "fleet/verification.html", context)


@require_POST
def verify_asked(request: UserRequest) -> HttpResponse:
    """From the check page, whose check is in the address and not yet stored."""
    asked = CheckForm(request.GET).request()
    check = store_check(request.caller, asked, run_check(asked, StoredLookup()), Check.Source.PAGE)
    return redirect("fleet:verify", check.pk)


@requires(Role.OPERATOR)
def verify(request: UserRequest, check_id: int) -> HttpResponse:
    check = get_object_or_404(Check, pk=check_id)
    form = VerifyForm(request.POST if request.method == "POST" else None)
    if form.is_valid():
        with errors_into(form):
            return redirect(services.verify(request.caller, check, **form.cleaned_data))
    return form_page(
        request,
        form,
        f"Verify {check}",
        back=check,
        template="fleet/verify.html",
        check=check,
    )


@require_POST
def cancel(request: UserRequest, verification_id: int) -> HttpResponse:
    verification = get_object_or_404(Verification, pk=verification_id)
    services.cancel(request.caller, verification)
    return redirect(verification)


def _figures(verification: Verification) -> list[tuple[str, ...]]:
    """Each figure as predicted and as measured. A start that was refused has measured too."""
    last_check = verification.deployment.last_check
    measured = verification.measured or (last_check.result if last_check else {})
    sides = [side.get("memory", {}) | side for side in (verification.predicted, measured)]
    rows = [
        ("Granted length", "max_model_len", number),
        ("Requests at once", "max_concurrency", lambda value: number(value, 2)),
        ("Blocks", "num_blocks", number),
        ("Cache", "kv_available_bytes", size),
        ("Weights", "weights_bytes", size),
        ("Activations", "activation_bytes", size),
        ("Overhead", "overhead_bytes", size),
    ]
    return [(label, *(show(side.get(name)) for side in sides)) for label, name, show in rows]
