from datetime import datetime
from typing import Any, Literal

from django.db.models import QuerySet
from django.shortcuts import get_object_or_404
from ninja import Field, Router, Schema, Status
from ninja.pagination import paginate

from kvdash.accounts.access import UserRequest
from kvdash.celery import send_soon
from kvdash.planning.api.checks import ENGINE_HELP
from kvdash.planning.models import Replay
from kvdash.planning.replay_fields import from_fields
from kvdash.planning.services import replays
from kvdash.planning.tasks import run_replays
from kvdash.web.json_body import Body, example, storable
from kvdash_inference.errors import InputError
from kvdash_inference.replay.request import ReplayRequest

router = Router(tags=["Replays"])


class ReplayIn(Body):
    model_config = example(
        {"model": "Qwen/Qwen3-8B", "hardware": {"gpu": "H100-80GB"}, "settings": {"kv_offloading_size": 512}}
    )

    model: Any = Field(None, description="As in a check. With `hardware`, it sizes the pool.")
    engine: str | None = Field(None, min_length=1, description=ENGINE_HELP)
    engine_version: str | None = None
    hardware: dict[str, Any] | None = None
    settings: dict[str, Any] | None = None
    device_blocks: Any = Field(None, description="The pool, in blocks of the trace's own size. Needs no model.")
    host_blocks: Any = Field(None, description="The host tier, in the same blocks.")
    serial: bool | None = Field(None, description="Take one request at a time, with no clock.")
    step_ms: Any = Field(None, description="A step's fixed time; by default as recorded, or estimated.")
    tokens_per_s: Any = Field(None, description="How fast a step computes its tokens.")


class ReplayRow(Schema):
    id: int
    name: str
    setup: str
    state: Literal["queued", "running", "done", "failed"]
    progress: float
    hit_rate: float | None
    created_by: str
    created_at: datetime


_FIELDS = ("model", "engine", "gpu", "count", "kv_offloading_size", "device_blocks", "host_blocks", "serial")
_FORM = {"trace": {"type": "string", "format": "binary"}} | {name: {"type": "string"} for name in _FIELDS}
_SCHEMA = {"type": "object", "properties": _FORM, "required": ["trace"]}
_UPLOAD = {"requestBody": {"required": True, "content": {"multipart/form-data": {"schema": _SCHEMA}}}}


@router.post("/replays", response={202: dict[str, Any]}, openapi_extra=_UPLOAD)
def add_replay(request: UserRequest) -> Status[dict[str, Any]]:
    """Uploads a trace and queues its replay: `curl -F trace=@FILE -F model=Qwen/Qwen3-8B -F gpu=H100-80GB`.

    Any engine setting, `engine_version`, `memory_gib`, `step_ms` and `tokens_per_s` may be fields too. Poll until it
    is `done`.
    """
    if not (file := request.FILES.get("trace")):
        message = "Send a form with the file in its field trace, as curl -F trace=@FILE does."
        raise InputError(message, field="trace")
    asked = from_fields(storable(request.GET.dict() | request.POST.dict()))
    return _accepted(replays.add_replay(request.caller, asked, file.name or "", file.chunks()))


@router.post("/replays/{int:replay_id}/again", response={202: dict[str, Any]})
def replay_again(request: UserRequest, replay_id: int, body: ReplayIn) -> Status[dict[str, Any]]:
    """Queues a new replay of the same trace, on another set-up."""
    earlier = get_object_or_404(Replay, pk=replay_id)
    return _accepted(replays.replay_again(request.caller, ReplayRequest.from_json(body.model_dump()), earlier))


def _accepted(replay: Replay) -> Status[dict[str, Any]]:
    send_soon(run_replays)
    return Status(202, replay.to_json())


@router.get("/replays", response=list[ReplayRow])
@paginate
def list_replays(request: UserRequest) -> QuerySet[Replay]:
    """Newest first."""
    return Replay.objects.defer("request", "report").order_by("-id")


@router.get("/replays/{int:replay_id}", response=dict[str, Any])
def get_replay(request: UserRequest, replay_id: int) -> dict[str, Any]:
    """Its `state` and `progress`; once it is `done`, also the fields of `kvdash replay --json`."""
    return get_object_or_404(Replay, pk=replay_id).to_json()


@router.delete("/replays/{int:replay_id}", response={204: None})
def delete_replay(request: UserRequest, replay_id: int) -> Status[None]:
    """Stops and deletes a replay. The trace goes with its last replay."""
    replays.delete_replay(request.caller, get_object_or_404(Replay, pk=replay_id))
    return Status(204, None)
