"""The search for set-ups. The whole question is in the address, so a result can be shared."""

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

from django.core.paginator import Paginator
from django.http import HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_safe

from kvdash.accounts.access import UserRequest
from kvdash.planning.links import check_url
from kvdash.planning.plan_charts import cost_chart, load_chart, reach_chart
from kvdash.planning.plan_form import PlanForm
from kvdash.planning.searching import find_plans
from kvdash.planning.templatetags.results import engine_label
from kvdash.web.forms import errors_into
from kvdash.web.listing import ROWS_A_PAGE
from kvdash.web.spreadsheets import csv_response
from kvdash_inference.advice.search.answer import Plan
from kvdash_inference.advice.search.setup import Setup, best_of_each_card
from kvdash_inference.engines.registry import ENGINES

CHARTED_SETUPS = 5
BEST_SETUPS_A_PAGE = 16

_ORDERS: dict[str, Callable[[Setup], Any]] = {
    "cost": attrgetter("order"),
    "cards": attrgetter("gpu_count", "order"),
    "users": lambda setup: -setup.users,
    "ceiling": lambda setup: -(setup.ceiling_tokens_per_s or 0),
    "ttft": lambda setup: setup.ttft_ms or 0,
    "tpot": lambda setup: setup.tpot_ms or 0,
}
_QUESTION_FIELDS = {"context", "users", "request_rate", "max_concurrency", "ttft_ms", "tpot_ms"}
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
_ALSO_EXPORTED = ("layout", "cost_per_million_tokens", "ttft_ms", "tpot_ms")


@require_safe
def plan(request: UserRequest) -> HttpResponse:
    # A link that names only a model or a trace fills the form in, and complains of nothing.
    is_asked = _QUESTION_FIELDS & request.GET.keys()
    form = PlanForm(request.GET) if is_asked else PlanForm(initial=request.GET.dict())
    plans: list[Plan] = []
    if form.is_valid():
        with errors_into(form):
            plans = find_plans(form.demand())
    setups = sorted((setup for each in plans for setup in each.setups), key=attrgetter("order"))
    if plans and request.GET.get("format") == "csv":
        titles = [*_EXPORTED, "engine", *_ALSO_EXPORTED]
        return csv_response("set-ups", titles, map(_exported, _listed(request, setups)))
    results = _results(request, setups) | _charts(plans) if setups else {}
    return render(request, "planning/plan.html", {"form": form, "plans": list(map(_headline, plans)), **results})


def _headline(plan: Plan) -> dict[str, Any]:
    best = plan.recommended and _row(plan.recommended)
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
    return [*(fields[name] for name in _EXPORTED), engine_label(setup.result), *attrgetter(*_ALSO_EXPORTED)(setup)]


def _results(request: UserRequest, setups: Sequence[Setup]) -> dict[str, Any]:
    best, card = best_of_each_card(setups), request.GET.get("card")
    shows_all = bool(card) or request.GET.get("show") == "all"
    shown, rows_a_page = (setups, ROWS_A_PAGE) if shows_all else (best, BEST_SETUPS_A_PAGE)
    pages = Paginator(_listed(request, shown), rows_a_page)
    page = pages.get_page(request.GET.get("page"))
    return {
        "setup_count": len(setups),
        "is_priced": setups[0].cost_per_hour is not None,
        "shows_all": shows_all,
        "card": card,
        "order": _order(request),
        "page": page,
        "rows": [_row(setup) for setup in page],
        "demand": setups[0].demand,
        "link": request.build_absolute_uri(),
    }


def _charts(plans: Sequence[Plan]) -> dict[str, Any]:
    """For the engine whose recommended set-up comes first."""
    answered = [(each.recommended, each) for each in plans if each.recommended]
    recommended, plan = min(answered, key=lambda pair: pair[0].order)
    demand, curve = plan.demand, plan.load_curve
    charts = {"charted": _row(recommended), "cost_chart": cost_chart(plan.setups, recommended)}
    if curve:
        return charts | {"load_chart": load_chart(recommended, curve), "knee": curve.knee}
    best = best_of_each_card(plan.setups)[:CHARTED_SETUPS]
    return charts | {"chart": reach_chart(best, demand.users or 1, recommended.result.asked_max_model_len)}


def _row(setup: Setup) -> dict[str, Any]:
    return {"setup": setup, "engine": engine_label(setup.result), "check_url": check_url(setup.request)}
