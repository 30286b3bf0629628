from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.urls import reverse
from django.views.decorators.http import require_POST

from kvdash.accounts.access import UserRequest, requires
from kvdash.accounts.roles import Role
from kvdash.audits.declared.definition import DeclaredPair
from kvdash.audits.forms import PairForm
from kvdash.audits.models import Audit, Pair
from kvdash.audits.services import pairs
from kvdash.planning.forms import DEFAULT_ENGINE
from kvdash.planning.links import check_url
from kvdash.profiles.lookup import StoredLookup
from kvdash.web.forms import errors_into, form_page
from kvdash.web.listing import Column, Listing
from kvdash_inference.advice.check import check
from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.engines.registry import SIZED_ENGINES

FORM = "audits/pair_form.html"


def _model(pair: Pair) -> str:
    model = pair.request["model"]
    return model if isinstance(model, str) else "config.json"


def _engine(pair: Pair) -> str:
    engine = SIZED_ENGINES.get(pair.request.get("engine"))
    return engine.label(pair.request.get("engine_version")) if engine else DEFAULT_ENGINE


def _settings(pair: Pair) -> str:
    return ", ".join(f"{name}={value}" for name, value in pair.request["settings"].items())


PAIRS = Listing(
    "pairs",
    [
        Column("Name", "name", link=lambda pair: check_url(CheckRequest.from_json(pair.request))),
        Column("Model", _model),
        Column("Hardware", lambda pair: "{count} × {gpu}".format(**pair.request["hardware"])),
        Column("Engine", _engine),
        Column("Settings", _settings),
    ],
    order="name",
    actions="audits/_pair_actions.html",
)


def index(request: UserRequest, audit_id: int) -> HttpResponse:
    audit = get_object_or_404(Audit, pk=audit_id)
    return PAIRS.respond(request, audit.pairs.all(), "audits/pairs.html", {"audit": audit})


@requires(Role.OPERATOR)
def add(request: UserRequest, audit_id: int) -> HttpResponse:
    audit = get_object_or_404(Audit, pk=audit_id)
    form, back = PairForm(request.POST or None), reverse("audits:pairs", args=[audit.pk])
    if form.is_valid():
        with errors_into(form):
            declared = DeclaredPair.from_json(form.cleaned_data)
            result = check(declared.request, StoredLookup(), remedies=False)
            pair = pairs.add_pair(request.caller, audit, declared)
            messages.success(request, f"Added {pair}. {result.summary}")
            return redirect(back)
    return form_page(request, form, f"Add a pair to {audit}", back=back, template=FORM)


@requires(Role.OPERATOR)
def edit(request: UserRequest, pair_id: int) -> HttpResponse:
    pair = get_object_or_404(Pair, pk=pair_id)
    title, form = f"Edit {pair}", PairForm(request.POST or None, initial=PairForm.initial_of(pair))
    back = reverse("audits:pairs", args=[pair.audit_id])
    form.fields["model"].widget.attrs["placeholder"] = f"as stored: {_model(pair)}"
    if form.is_valid():
        with errors_into(form):
            model = form.cleaned_data["model"] or pair.request["model"]
            declared = DeclaredPair.from_json(form.cleaned_data | {"model": model})
            result = check(declared.request, StoredLookup(), remedies=False)
            pairs.change_pair(request.caller, pair, declared)
            messages.success(request, f"Saved {pair}. {result.summary}")
            return redirect(back)
    return form_page(request, form, title, back=back, template=FORM, pair=pair)


@require_POST
def delete(request: UserRequest, pair_id: int) -> HttpResponse:
    pair = get_object_or_404(Pair, pk=pair_id)
    pairs.delete_pair(request.caller, pair)
    return redirect("audits:pairs", pair.audit_id)
