from datetime import datetime

from django.db.models import QuerySet
from django.shortcuts import get_object_or_404
from ninja import Field, Router, Schema, Status
from ninja.pagination import paginate

from kvdash.accounts.access import UserRequest, requires
from kvdash.accounts.roles import Role
from kvdash.fleet.discovery.connection import IN_CLUSTER_URL
from kvdash.fleet.discovery.services import sources
from kvdash.fleet.models import DiscoverySource
from kvdash.web.json_body import Body, example

router = Router(tags=["Sources"])


class SourceIn(Body):
    model_config = example(
        {"name": "monitoring", "kind": "prometheus", "url": "http://127.0.0.1:9090", "selector": 'job="vllm"'}
    )

    name: str
    kind: str = Field(description="`kubernetes` or `prometheus`.")
    url: str = Field(description=f"With `{IN_CLUSTER_URL}` and no token, kvdash uses its own service account.")
    token: str | None = Field(None, description="Never shown again. Left out, it is kept while the URL is.")
    username: str = Field("", description="For a Prometheus behind basic authentication. `token` is its password.")
    ca_certificate: str = Field("", description="PEM, or its base64. Left out, the system's authorities are trusted.")
    namespaces: list[str] = Field([], description="Left out, all.")
    selector: str = Field("", description="A label selector for Kubernetes, or label matchers for Prometheus.")
    group_by: str = Field("", description="A label that names a pod's service. Left out, its controller does.")


class SourceOut(Schema):
    id: int
    name: str
    kind: str
    url: str
    has_token: bool
    username: str
    ca_certificate: str
    namespaces: list[str]
    selector: str
    group_by: str
    state: str = Field(description="waiting, online, stale (it answered once) or unreachable (it never has).")
    problem: str = Field(description="Why the last listing failed.")
    listed_at: datetime | None = Field(description="When it last answered: the time of the counts below.")
    server_pod_count: int
    other_pod_count: int = Field(description="They match the selector, and start no engine that can be watched.")

    @staticmethod
    def resolve_has_token(source: DiscoverySource) -> bool:
        return bool(source.token)


@router.get("/sources", response=list[SourceOut])
@paginate
def list_sources(request: UserRequest) -> QuerySet[DiscoverySource]:
    """The clusters and Prometheus servers in which watched servers are discovered."""
    return DiscoverySource.objects.order_by("name")


@router.post("/sources", response={201: SourceOut})
@requires(Role.ADMIN)
def add_source(request: UserRequest, body: SourceIn) -> Status[DiscoverySource]:
    """Starts to follow a source. Its servers appear within five seconds."""
    return Status(201, sources.save_source(request.caller, DiscoverySource(), **body.model_dump()))


@router.get("/sources/{int:source_id}", response=SourceOut)
def get_source(request: UserRequest, source_id: int) -> DiscoverySource:
    """One source, with what it last listed."""
    return get_object_or_404(DiscoverySource, pk=source_id)


@router.put("/sources/{int:source_id}", response=SourceOut)
@requires(Role.ADMIN)
def replace_source(request: UserRequest, source_id: int, body: SourceIn) -> DiscoverySource:
    """Changes a source. A server that it no longer finds keeps its history."""
    source = get_object_or_404(DiscoverySource, pk=source_id)
    return sources.save_source(request.caller, source, **body.model_dump())


@router.delete("/sources/{int:source_id}", response={204: None})
@requires(Role.ADMIN)
def delete_source(request: UserRequest, source_id: int) -> Status[None]:
    """Deletes a source, its servers and their history."""
    sources.delete_source(request.caller, get_object_or_404(DiscoverySource, pk=source_id))
    return Status(204, None)
