from collections.abc import Callable

from django import forms
from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from kvdash.accounts.access import UserRequest, requires
from kvdash.accounts.roles import Role
from kvdash.fleet.models import WatchedServer
from kvdash.fleet.watching.comparison import compare
from kvdash.fleet.watching.services import servers
from kvdash.planning.links import check_url
from kvdash.profiles.forms import typed
from kvdash.profiles.lookup import StoredLookup
from kvdash.web.figures import badge, number, percent
from kvdash.web.forms import errors_into, form_page
from kvdash.web.listing import Column, Listing
from kvdash_inference.engines.metrics import WHEN_NOT_SERVED
from kvdash_inference.errors import InputError

SHOWN_PODS = 20


def _live(figure: str) -> Callable[[WatchedServer], float | None]:
    return lambda server: getattr(server.last_reading, figure) if server.state == "online" else None


SERVERS = Listing(
    "watched servers",
    [
        Column("Name", "name", link=WatchedServer.get_absolute_url),
        Column("State", lambda server: server.state, show=badge),
        Column("Engine", "engine"),
        Column("Model", lambda server: server.facts.served_name),
        Column("Cache in use", _live("usage"), show=percent, numeric=True),
        Column("Running", _live("running"), show=number, numeric=True),
        Column("Waiting", _live("waiting"), show=number, numeric=True),
        Column("URL", "url"),
        Column("Pods", lambda server: len(server.pods) if server.source_id else None, show=number, numeric=True),
        Column("Last answer", "scraped_at"),
    ],
    order="name",
)


class ServerForm(forms.Form):
    name = typed("Name", "Its history, alerts and channels follow a new name.", placeholder="production")
    url = typed("URL", f"Where a worker reaches it. {WHEN_NOT_SERVED}", placeholder="http://gpu-1:8000")
    api_key = forms.CharField(
        label="API key",
        required=False,
        widget=forms.PasswordInput({"autocomplete": "new-password"}),
        help_text="If it needs one. It is never shown again, and is kept until you change it or the URL.",
    )
    gpu = typed("Card", "Optional. With it, the server's pool is compared with a check.", list="gpu-names")
    count = typed("Cards of one engine", inputmode="numeric", placeholder="1")
    model = typed("Model", "Only if the server names it by a path or an alias.", list="model-names")
    enforce_eager = forms.NullBooleanField(
        label="Runs with --enforce-eager",
        help_text="While this is unknown, a server that is slow enough to have the flag corrects no check.",
    )


def index(request: UserRequest) -> HttpResponse:
    return SERVERS.respond(request, WatchedServer.objects.all(), "watching/servers.html")


def show(request: UserRequest, server_id: int) -> HttpResponse:
    server = get_object_or_404(WatchedServer, pk=server_id)
    pods = sorted(server.pod_statuses, key=lambda pod: (pod.state == "online", -(pod.usage or 0), pod.name))
    context = {"server": server, "pods": pods[:SHOWN_PODS], "rollout": server.rollouts.filter(finished_at=None).first()}
    return render(request, "watching/server.html", context)


def comparison(request: UserRequest, server_id: int) -> HttpResponse:
    """A part of the server's page, loaded apart since it may have to ask the Hub."""
    server = get_object_or_404(WatchedServer, pk=server_id)
    try:
        compared = compare(server, StoredLookup())
        context = {"comparison": compared, "check_url": check_url(compared.request)}
    except InputError as error:
        context = {"obstacle": error}
    return render(request, "watching/_comparison.html", {"server": server, **context})


@requires(Role.ADMIN)
def edit(request: UserRequest, server_id: int | None = None) -> HttpResponse:
    server = WatchedServer() if server_id is None else get_object_or_404(WatchedServer, pk=server_id)
    title = f"Edit {server}" if server.pk else "Watch a server"
    initial = {name: getattr(server, name) for name in ("name", "url", "gpu", "model", "enforce_eager")}
    initial["count"] = server.gpu_count
    form = ServerForm(request.POST or None, initial=initial)
    if server.source_id:
        del form.fields["url"]
    if form.is_valid():
        with errors_into(form):
            given = dict(form.cleaned_data)
            given |= {"api_key": given["api_key"] or None, "gpu_count": given.pop("count")}
            return redirect(servers.save_server(request.caller, server, **given))
    back = "watching:servers" if server_id is None else server
    return form_page(request, form, title, back=back, template="watching/edit.html")


@require_POST
@requires(Role.ADMIN)
def delete(request: UserRequest, server_id: int) -> HttpResponse:
    server = get_object_or_404(WatchedServer, pk=server_id)
    servers.delete_server(request.caller, server)
    messages.success(request, f"{server} is no longer watched.")
    return redirect("watching:servers")
