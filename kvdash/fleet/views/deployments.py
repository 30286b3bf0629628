import json
import shlex
from dataclasses import replace
from typing import Any

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.template.defaultfilters import truncatechars
from django.urls import reverse
from django.views.decorators.http import require_POST

from kvdash.accounts.access import UserRequest, requires
from kvdash.accounts.roles import Role
from kvdash.fleet.cards import find_card
from kvdash.fleet.deployment_request import DeploymentRequest
from kvdash.fleet.forms import ChangeForm, DeployForm, initial_for
from kvdash.fleet.models import Deployment
from kvdash.fleet.services import deployments as services
from kvdash.fleet.services.traces import replay_traffic
from kvdash.planning.links import check_url, query_string
from kvdash.web.figures import badge, number
from kvdash.web.forms import errors_into, form_page
from kvdash.web.listing import Column, Listing
from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.capacity.settings import SETTING_NAMES
from kvdash_inference.capacity.source import CONFIG
from kvdash_inference.errors import InputError
from kvdash_inference.hardware.units import parse_count

RECENT_EVENTS = 12


def _hosts(deployment: Deployment) -> str:
    return ", ".join(sorted({replica.host.name for replica in deployment.replicas.all()}))


DEPLOYMENTS = Listing(
    "deployments",
    [
        Column("Name", "name", link=Deployment.get_absolute_url),
        Column("State", lambda row: row.shown_state, show=badge),
        Column("Model", "model"),
        Column("Context", "max_model_len", show=number, numeric=True),
        Column("Replicas", "replica_count", numeric=True),
        Column("Hosts", _hosts, show=lambda names: truncatechars(names, 60)),
        Column("By", "created_by"),
        Column("Created", "created_at"),
    ],
)


def index(request: UserRequest) -> HttpResponse:
    return DEPLOYMENTS.respond(
        request,
        Deployment.objects.served().listed(),
        "fleet/deployments.html",
    )


def detail(request: UserRequest, deployment_id: int) -> HttpResponse:
    deployment = _find(deployment_id)
    context = {
        "deployment": deployment,
        "events": deployment.events.all()[:RECENT_EVENTS],
        "remedies": _remedies(deployment, may_change=request.caller.is_operator),
        "curl": _curl(request, deployment),
    }
    return render(request, "fleet/deployment.html", context)


@requires(Role.OPERATOR)
def deploy(request: UserRequest) -> HttpResponse:
    """A check's Deploy button fills the form through the address."""
    initial: dict[str, Any] = request.GET.dict()
    if initial.get("config"):
        initial["model"] = CONFIG
    form = DeployForm(request.POST or None, initial=initial)
    if form.is_valid():
        with errors_into(form):
            return redirect(services.deploy(request.caller, form.request()))
    return form_page(
        request,
        form,
        "Deploy a model",
        back="fleet:deployments",
        template="fleet/deploy.html",
        missing_card="" if form.is_bound else _why_missing(initial.get("gpu", "")),
    )


@requires(Role.OPERATOR)
def edit(request: UserRequest, deployment_id: int) -> HttpResponse:
    """A remedy's settings, in the address, stand in for the deployment's own."""
    deployment = _find(deployment_id)
    current = DeploymentRequest.of(deployment)
    if "remedy" in request.GET:
        settings = {name: request.GET[name] for name in SETTING_NAMES if name in request.GET}
        current = replace(current, settings=settings)
    form = ChangeForm(request.POST or None, initial=initial_for(current))
    if form.is_valid():
        with errors_into(form):
            services.change(request.caller, deployment, **form.changes(deployment))
            if "start" in request.POST:
                services.start_again(request.caller, deployment)
            return redirect(deployment)
    return form_page(
        request,
        form,
        f"Change {deployment}",
        back=deployment,
        template="fleet/deploy.html",
        deployment=deployment,
    )


@require_POST
def act(request: UserRequest, deployment_id: int) -> HttpResponse:
    deployment = _find(deployment_id)
    try:
        match request.POST.get("action"):
            case "stop":
                services.stop(request.caller, deployment)
            case "start":
                services.start_again(request.caller, deployment)
            case "scale":
                replicas = parse_count(request.POST.get("replicas", ""), field="replicas")
                services.change(request.caller, deployment, replicas=replicas)
            case "cancel":
                services.cancel_change(request.caller, deployment)
            case "dismiss":
                services.dismiss_change_error(request.caller, deployment)
            case "replay":
                return redirect(replay_traffic(request.caller, deployment))
            case "delete":
                services.delete(request.caller, deployment)
                return redirect("fleet:deployments")
    except InputError as error:
        messages.error(request, str(error))
    return redirect(deployment)


def _find(deployment_id: int) -> Deployment:
    deployments = Deployment.objects.served().with_replicas().select_related("last_check")
    return get_object_or_404(deployments, pk=deployment_id)


def _remedies(deployment: Deployment, *, may_change: bool) -> list[dict[str, str]]:
    """One for the same devices leads to the form that changes it; any other, to its check."""
    if (check := deployment.last_check) is None:
        return []
    offers = []
    for remedy in check.answer.remedies:
        changed = CheckRequest.from_json(remedy.request)
        is_here = changed.hardware == check.asked.hardware
        url = _edit_url(deployment, changed) if is_here and may_change else check_url(changed)
        offers.append(vars(remedy) | {"url": url})
    return offers


def _edit_url(deployment: Deployment, remedy: CheckRequest) -> str:
    # A deployment's check names the revision that it runs, which a change keeps anyway.
    settings = remedy.with_settings(revision=deployment.settings.get("revision")).settings
    address = reverse("fleet:edit-deployment", args=[deployment.pk])
    return f"{address}?{query_string({'remedy': True} | settings.to_json())}"


def _why_missing(gpu: str) -> str:
    try:
        if gpu:
            find_card(gpu)
    except InputError as error:
        return str(error)
    return ""


def _curl(request: UserRequest, deployment: Deployment) -> str:
    message = {"role": "user", "content": "Hello"}
    body = json.dumps({"model": deployment.name, "messages": [message]})
    url = shlex.quote(request.build_absolute_uri("/v1/chat/completions"))
    return f'curl {url} -H "Authorization: Bearer $KVDASH_TOKEN" --json {shlex.quote(body)}'
