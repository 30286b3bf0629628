from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.views.decorators.http import require_POST

from kvdash.accounts.access import UserRequest, requires
from kvdash.accounts.roles import Role
from kvdash.fleet.discovery.forms import FORMS
from kvdash.fleet.discovery.services import sources
from kvdash.fleet.models import DiscoverySource
from kvdash.fleet.watching.views import SERVERS
from kvdash.web.figures import badge, number
from kvdash.web.forms import errors_into, form_page
from kvdash.web.listing import Column, Listing

SOURCES = Listing(
    "sources",
    [
        Column("Name", "name", link=DiscoverySource.get_absolute_url),
        Column("State", lambda source: source.state, show=badge),
        Column("Kind", "kind", show=str.title),
        Column("Pods", lambda source: source.server_pod_count, show=number, numeric=True),
        Column("URL", "url"),
        Column("Last answer", "listed_at"),
    ],
    order="name",
)


def index(request: UserRequest) -> HttpResponse:
    return SOURCES.respond(request, DiscoverySource.objects.all(), "discovery/sources.html")


def show(request: UserRequest, source_id: int) -> HttpResponse:
    source = get_object_or_404(DiscoverySource, pk=source_id)
    return SERVERS.respond(request, source.servers.all(), "discovery/source.html", {"source": source})


@requires(Role.ADMIN)
def edit(request: UserRequest, source_id: int | None = None) -> HttpResponse:
    if source_id is None:
        kind = request.GET.get("kind")
        source = DiscoverySource(kind=kind if kind in FORMS else DiscoverySource.Kind.KUBERNETES)
    else:
        source = get_object_or_404(DiscoverySource, pk=source_id)
    title = f"Edit {source}" if source.pk else f"Add a {source.get_kind_display()} source"
    initial = vars(source) | {"token": "", "namespaces": ", ".join(source.namespaces)}
    form = FORMS[source.kind](request.POST or None, initial=initial)
    if form.is_valid():
        with errors_into(form):
            given = dict(form.cleaned_data)
            given |= {"token": given["token"] or None, "namespaces": [given["namespaces"]]}
            return redirect(sources.save_source(request.caller, source, kind=source.kind, **given))
    return form_page(request, form, title, back="discovery:sources" if source_id is None else source)


@require_POST
@requires(Role.ADMIN)
def delete(request: UserRequest, source_id: int) -> HttpResponse:
    source = get_object_or_404(DiscoverySource, pk=source_id)
    sources.delete_source(request.caller, source)
    messages.success(request, f"{source} and its servers are no longer watched.")
    return redirect("discovery:sources")
