from datetime import datetime
from typing import Any

from django.db.models import QuerySet
from django.shortcuts import get_object_or_404
from ninja import Field, Router, Schema, Status
from ninja.pagination import paginate

from kvdash.accounts.access import UserRequest, requires
from kvdash.accounts.roles import Role
from kvdash.fleet.discovery.pods import PodStatus
from kvdash.fleet.models import ServerRollout, WatchedServer
from kvdash.fleet.watching.comparison import Comparison, compare
from kvdash.fleet.watching.services import servers
from kvdash.profiles.lookup import StoredLookup
from kvdash.web.json_body import Body, example

router = Router(tags=["Watched servers"])


class ServerIn(Body):
    model_config = example({"name": "production", "url": "http://gpu-1:8000", "gpu": "H100-80GB", "gpu_count": 2})

    name: str
    url: str = Field(
        "", description="Its address, unless it was discovered. `/metrics` or `/v1` at its end is dropped."
    )
    api_key: str | None = Field(None, description="Never shown again. Left out, it is kept while the URL is.")
    gpu: str = Field("", description="Its card, for the comparison with a check.")
    gpu_count: int = Field(1, description="The cards of one engine.")
    model: str = Field("", description="Where the name that the server gives is not one that a check can read.")
    enforce_eager: bool | None = Field(None, description="Whether it runs without CUDA graphs, if it does not say.")


class FactsOut(Schema):
    version: str | None
    model: str | None
    served_name: str | None
    num_blocks: int | None = Field(description="Of one engine.")
    kv_tokens: int | None = Field(description="Of one engine.")
    settings: dict[str, Any]


class PodOut(Schema):
    name: str
    revision: str
    state: str = Field(description="online, starting, stopping or failed.")
    problem: str
    usage: float | None
    running: float | None
    waiting: float | None
    kv_tokens: int | None


class CapacityOut(Schema):
    revisions: list[str]
    pods: int
    kv_tokens: int | None = Field(description="Of all its pods.")
    setup: dict[str, Any] = Field(description="Its version, model, card and settings, as far as they are known.")


class RolloutOut(Schema):
    started_at: datetime
    finished_at: datetime | None
    before: CapacityOut
    after: CapacityOut | None
    message: str


class ServerOut(Schema):
    id: int
    name: str
    url: str
    has_api_key: bool
    gpu: str
    gpu_count: int
    model: str
    enforce_eager: bool | None
    state: str = Field(
        description="waiting, online, stale (it answered once) or unreachable (it never has). "
        "A discovered one may also be starting, or stopped (it has no pods)."
    )
    problem: str = Field(description="Why the last scrape failed.")
    scraped_at: datetime | None = Field(description="When it last answered: the time of the fields below.")
    engine: str
    engine_count: int
    facts: FactsOut
    occupancy: dict[str, float | None] | None = Field(description="What it does not report is null.")

    source_id: int | None = Field(description="The source that discovered it. The fields below are for those.")
    source_key: str = Field(description="Its namespace and name there.")
    pods: list[PodOut]
    declared: dict[str, Any] | None = Field(description="What its pods' spec starts.")
    capacity: CapacityOut | None = Field(description="As it last was outside a rollout.")

    @staticmethod
    def resolve_has_api_key(server: WatchedServer) -> bool:
        return bool(server.api_key)

    @staticmethod
    def resolve_pods(server: WatchedServer) -> list[PodStatus]:
        return server.pod_statuses

    @staticmethod
    def resolve_engine_count(server: WatchedServer) -> int:
        return len(server.engines)

    @staticmethod
    def resolve_occupancy(server: WatchedServer) -> dict[str, float | None] | None:
        reading = server.last_reading
        return reading.figures() | {"hit_rate": reading.hit_rate} if reading else None


class ComparisonOut(Schema):
    unit: str = Field(description="`blocks` or `tokens`, as the server's engine counts its pool.")
    measured: int
    predicted: int
    predicted_range: list[int] = Field(min_length=2, max_length=2)
    difference: float | None
    agrees: bool
    request: dict[str, Any]
    result: dict[str, Any]

    @staticmethod
    def resolve_request(comparison: Comparison) -> dict[str, Any]:
        return comparison.request.to_json()

    @staticmethod
    def resolve_result(comparison: Comparison) -> dict[str, Any]:
        return comparison.result.to_json()


@router.get("/watched-servers", response=list[ServerOut])
@paginate
def list_servers(request: UserRequest) -> QuerySet[WatchedServer]:
    """The servers that are scraped."""
    return WatchedServer.objects.order_by("name")


@router.post("/watched-servers", response={201: ServerOut})
@requires(Role.ADMIN)
def add_server(request: UserRequest, body: ServerIn) -> Status[WatchedServer]:
    """Starts to watch a server. Its first figures come within five seconds."""
    return Status(201, servers.save_server(request.caller, WatchedServer(), **body.model_dump()))


@router.get("/watched-servers/{int:server_id}", response=ServerOut)
def get_server(request: UserRequest, server_id: int) -> WatchedServer:
    """One server, with what it last reported."""
    return get_object_or_404(WatchedServer, pk=server_id)


@router.get("/watched-servers/{int:server_id}/comparison", response=ComparisonOut)
def compare_server(request: UserRequest, server_id: int) -> Comparison:
    """Its pool beside a check's prediction; or 422, with what is missing for that."""
    return compare(get_object_or_404(WatchedServer, pk=server_id), StoredLookup())


@router.get("/watched-servers/{int:server_id}/rollouts", response=list[RolloutOut])
@paginate
def list_rollouts(request: UserRequest, server_id: int) -> QuerySet[ServerRollout]:
    """Those of a discovered server, newest first, with its capacity before and after."""
    return get_object_or_404(WatchedServer, pk=server_id).rollouts.all()


@router.put("/watched-servers/{int:server_id}", response=ServerOut)
@requires(Role.ADMIN)
def replace_server(request: UserRequest, server_id: int, body: ServerIn) -> WatchedServer:
    """Changes a server. Its history, alerts and channels follow a new name."""
    server = get_object_or_404(WatchedServer, pk=server_id)
    return servers.save_server(request.caller, server, **body.model_dump())


@router.delete("/watched-servers/{int:server_id}", response={204: None})
@requires(Role.ADMIN)
def delete_server(request: UserRequest, server_id: int) -> Status[None]:
    """Stops watching a server, and deletes its history."""
    servers.delete_server(request.caller, get_object_or_404(WatchedServer, pk=server_id))
    return Status(204, None)
