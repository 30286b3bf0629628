import json
import shlex

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.template.defaultfilters import truncatechars
from django.urls import reverse
from django.views.decorators.http import require_POST

from kvdash.accounts.access import Request, requires
from kvdash.accounts.roles import Role
from kvdash.fleet.forms import DeployForm
from kvdash.fleet.models import Deployment
from kvdash.fleet.services import deployments as services
from kvdash.fleet.services.traces import replay_traffic
from kvdash.planning.links import check_url, query_string
from kvdash.web.figures import badge, number
from kvdash.web.forms import errors_into, form_page
from kvdash.web.listing import Column, Listing
from kvdash_inference.advice.request import CheckRequest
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
    search=["name", "model", "state", "created_by"],
)


def index(request: Request) -> HttpResponse:
    return DEPLOYMENTS.respond(request, Deployment.objects.served().listed(), "fleet/deployments.html")


def detail(request: Request, deployment_id: int) -> HttpResponse:
    deployment = _find(deployment_id)
    context = {
        "deployment": deployment,
        "events": deployment.events.all()[:RECENT_EVENTS],
        "remedies": _remedies(deployment),
        "change_url": _deploy_url(deployment, deployment.settings),
        "curl": _curl(request, deployment),
    }
    return render(request, "fleet/deployment.html", context)


@requires(Role.OPERATOR)
def deploy(request: Request) -> HttpResponse:
    initial = request.GET.dict()
    if initial.get("gpu", "").lower() == "cpu":
        initial["devices"] = "cpu"
    form = DeployForm(request.POST or None, initial=initial)
    if form.is_valid():
        with errors_into(form):
            if old := form.cleaned_data["replaces"]:
                return redirect(services.replace(request.caller, old, form.order()))
            return redirect(services.deploy(request.caller, form.order()))
    return form_page(request, form, "Deploy a model", back="fleet:deployments", template="fleet/deploy.html")


@require_POST
def change(request: Request, deployment_id: int) -> HttpResponse:
    deployment = _find(deployment_id)
    try:
        match request.POST.get("action"):
            case "stop":
                services.stop(request.caller, deployment)
            case "start":
                services.start_again(request.caller, deployment)
            case "scale":
                replicas = parse_count(request.POST.get("replicas", ""), field="replicas")
                services.scale(request.caller, deployment, replicas)
            case "replay":
                return redirect(replay_traffic(request.caller, deployment))
            case "delete":
                services.delete(request.caller, deployment)
                return redirect("fleet:deployments")
    except InputError as error:
        messages.error(request, str(error))
    return redirect(deployment)


def _find(deployment_id: int) -> Deployment:
    return get_object_or_404(Deployment.objects.served().with_replicas().select_related("last_check"), pk=deployment_id)


def _remedies(deployment: Deployment) -> list[dict[str, str]]:
    """One for the same device leads to the deploy form; one for another card, to its check."""
    if (check := deployment.last_check) is None:
        return []
    offers = []
    for remedy in check.answer.remedies:
        changed = CheckRequest.from_json(remedy.request)
        is_here = changed.hardware == check.asked.hardware
        url = _deploy_url(deployment, changed.settings.to_json()) if is_here else check_url(changed)
        offers.append(vars(remedy) | {"url": url})
    return offers


def _deploy_url(deployment: Deployment, settings: dict[str, object]) -> str:
    names = ("model", "name", "host", "share_prefix_cache", "record_trace")
    fields = {name: getattr(deployment, name) or None for name in names} | {
        "devices": ",".join(deployment.devices),
        "count": deployment.device_count,
        "replicas": deployment.replica_count,
        "replaces": deployment.pk if deployment.wanted else None,
    }
    return f"{reverse('fleet:deploy')}?{query_string(fields | settings)}"


def _curl(request: Request, deployment: Deployment) -> str:
    body = json.dumps({"model": deployment.name, "messages": [{"role": "user", "content": "Hello"}]})
    url = shlex.quote(request.build_absolute_uri("/v1/chat/completions"))
    return f'curl {url} -H "Authorization: Bearer $KVDASH_TOKEN" --json {shlex.quote(body)}'
