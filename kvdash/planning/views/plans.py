"""The search for set-ups. The whole question is in the address, so a result can be shared."""

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

from django import forms
from django.core.paginator import Paginator
from django.http import HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_safe

from kvdash.accounts.access import UserRequest
from kvdash.planning.forms import SettingsForm, chosen, engine_field, version_field
from kvdash.planning.links import check_url, unpack_config
from kvdash.planning.reach_chart import reach_chart
from kvdash.planning.searching import find_plans
from kvdash.planning.templatetags.results import engine_label
from kvdash.profiles.forms import typed
from kvdash.web.forms import errors_into
from kvdash.web.listing import ROWS_A_PAGE
from kvdash.web.spreadsheets import csv_response
from kvdash_inference.advice.search.demand import Demand
from kvdash_inference.advice.search.plan import Plan, best_of_each_card
from kvdash_inference.advice.search.setup import Setup
from kvdash_inference.capacity.settings import SETTING_NAMES
from kvdash_inference.engines.registry import ENGINES

CHARTED_SETUPS = 5
BEST_SETUPS_A_PAGE = 16

_ORDERS: dict[str, Callable[[Setup], Any]] = {
    "cost": attrgetter("order"),
    "cards": attrgetter("gpu_count", "order"),
    "users": lambda setup: -setup.users,
    "ceiling": lambda setup: -(setup.ceiling_tokens_per_s or 0),
}
_EXPORTED = (
    "gpu",
    "gpu_count",
    "replicas",
    "tensor_parallel_size",
    "pipeline_parallel_size",
    "kv_cache_dtype",
    "users",
    "cost_per_hour",
    "owned",
    "ceiling_tokens_per_s",
    "user_ceiling_tokens_per_s",
    "command",
)


class PlanForm(SettingsForm):
    # A search sets the first two itself, and the third changes no figure.
    max_model_len = kv_cache_memory_bytes = trust_remote_code = None  # type: ignore[assignment]

    model = typed("Model", list="model-names", placeholder="Qwen/Qwen3-8B")
    config = forms.CharField(required=False, widget=forms.HiddenInput)
    context = typed("Context length", "Tokens for each user.", placeholder="8192")
    users = typed("Users", "At the same time.", inputmode="numeric", placeholder="50")
    engine = engine_field("side by side")
    engine_version = version_field()
    prices = typed("Other prices", "For one card and hour, over the stored ones.", placeholder="L40S=1.10, H100=2.50")
    owned = typed("Other cards owned", "Over the stored counts.", placeholder="L40S=8")
    only_owned = forms.BooleanField(label="Only the hardware that I own", required=False)
    tensor_parallel_size = typed("tensor_parallel_size", inputmode="numeric", placeholder="searched")
    pipeline_parallel_size = typed("pipeline_parallel_size", inputmode="numeric", placeholder="searched")
    kv_cache_dtype = chosen("kv_cache_dtype", {"": "searched", "auto": "16 bits, or the checkpoint's", "fp8": "fp8"})

    def demand(self) -> Demand:
        fields = self.cleaned_data
        named = ("context", "users", "engine", "engine_version", "prices", "owned", "only_owned")
        model = fields["model"] or (unpack_config(fields["config"]) if fields["config"] else None)
        return Demand.from_json({"model": model, "settings": self.settings(), **{name: fields[name] for name in named}})

    def fixed_settings(self) -> list[forms.BoundField]:
        return [field for field in self if field.name in SETTING_NAMES and self.shows(field.name)]

    def has_more(self) -> bool:
        return any(field.value() for field in (*self.fixed_settings(), self["prices"], self["owned"]))


@require_safe
def plan(request: UserRequest) -> HttpResponse:
    # A link that names only a model fills the form in, and complains of nothing.
    is_asked = "context" in request.GET or "users" in request.GET
    form = PlanForm(request.GET) if is_asked else PlanForm(initial=request.GET.dict())
    plans: list[Plan] = []
    if form.is_valid():
        with errors_into(form):
            plans = find_plans(form.demand())
    setups = sorted((setup for each in plans for setup in each.setups), key=attrgetter("order"))
    if plans and request.GET.get("format") == "csv":
        return csv_response("set-ups", [*_EXPORTED, "engine"], map(_exported, _listed(request, setups)))
    results = _results(request, plans[0].demand, setups) if setups else {}
    return render(request, "planning/plan.html", {"form": form, "plans": list(map(_headline, plans)), **results})


def _headline(plan: Plan) -> dict[str, Any]:
    best = _row(plan.setups[0]) if plan.setups else None
    return {"plan": plan, "engine": ENGINES[plan.engine].label(plan.engine_version), "best": best}


def _listed(request: UserRequest, setups: Sequence[Setup]) -> list[Setup]:
    """Those on the card that the page is narrowed to, in the table's order."""
    card = request.GET.get("card")
    narrowed = [setup for setup in setups if not card or setup.offer.device.name == card]
    return sorted(narrowed, key=_ORDERS[_order(request)])


def _order(request: UserRequest) -> str:
    return request.GET["sort"] if request.GET.get("sort") in _ORDERS else "cost"


def _exported(setup: Setup) -> list[Any]:
    fields = setup.to_json()
    return [*(fields[name] for name in _EXPORTED), engine_label(setup.result)]


def _results(request: UserRequest, demand: Demand, setups: Sequence[Setup]) -> dict[str, Any]:
    best, card = best_of_each_card(setups), request.GET.get("card")
    shows_all = bool(card) or request.GET.get("show") == "all"
    shown, rows_a_page = (setups, ROWS_A_PAGE) if shows_all else (best, BEST_SETUPS_A_PAGE)
    pages = Paginator(_listed(request, shown), rows_a_page)
    page = pages.get_page(request.GET.get("page"))
    charted = [setup for setup in best if setup.result.engine == best[0].result.engine]
    return {
        "setup_count": len(setups),
        "is_priced": setups[0].cost_per_hour is not None,
        "shows_all": shows_all,
        "card": card,
        "order": _order(request),
        "page": page,
        "rows": [_row(setup) for setup in page],
        "chart": reach_chart(charted[:CHARTED_SETUPS], demand.users, demand.context),
        "charted_engine": _row(best[0])["engine"],
        "link": request.build_absolute_uri(),
    }


def _row(setup: Setup) -> dict[str, Any]:
    return {"setup": setup, "engine": engine_label(setup.result), "check_url": check_url(setup.request)}
