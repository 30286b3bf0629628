from datetime import datetime
from typing import Any

from django.db.models import QuerySet
from django.shortcuts import get_object_or_404
from ninja import Field, Router, Schema, Status
from ninja.pagination import paginate
from pydantic import create_model

from kvdash.accounts.access import UserRequest, requires
from kvdash.accounts.roles import Role
from kvdash.planning.models import Check, StoredWarning
from kvdash.planning.services import checks as services
from kvdash.profiles.lookup import StoredLookup
from kvdash.web.json_body import Body, example
from kvdash_inference.advice.check import check
from kvdash_inference.advice.pasted import read_check
from kvdash_inference.advice.request import NODE_FIELDS, CheckRequest, read_short_name
from kvdash_inference.capacity.latency import Percentiles, Speed
from kvdash_inference.capacity.result import RESULT_FIELDS, CheckResult, Level, Verdict
from kvdash_inference.capacity.settings import SETTING_NAMES
from kvdash_inference.engines.registry import OWN_ENGINE, SIZED_ENGINES, USUAL_ENGINE
from kvdash_inference.speed.load import LOAD_FIELDS

router = Router(tags=["Checks"])

ENGINE_HELP = (
    f"One of {', '.join(SIZED_ENGINES)}. By default {OWN_ENGINE.name} if that can run the model, "
    f"else {USUAL_ENGINE.name}."
)


class CheckHardwareIn(Body):
    gpu: str = Field(description="A card of the catalogue, a hardware profile, or `cpu`.")
    count: Any = Field(None, description="By default, what the parallel sizes need.")
    memory_gib: Any = Field(None, description="The card's size, where it is not the catalogue's.")
    gpus_per_node: Any = Field(None, description=NODE_FIELDS["gpus_per_node"])
    linked_gpus: Any = Field(None, description=NODE_FIELDS["linked_gpus"])


_LOAD_FIELDS: dict[str, Any] = {name: (Any, Field(None, description=each.help)) for name, each in LOAD_FIELDS.items()}
LoadIn = create_model("LoadIn", __base__=Body, **_LOAD_FIELDS)


class CheckIn(Body):
    model_config = example(
        {"model": "Qwen/Qwen3-32B", "hardware": {"gpu": "L40S", "count": 2}, "settings": {"max_model_len": 32768}}
    )

    model: Any = Field(None, description="A profile, a Hub id, a catalogue name, a folder, or a config.json's content.")
    command: str | None = Field(None, description="A server's command line. Any other field wins over it.")
    engine: str | None = Field(None, description=ENGINE_HELP)
    engine_version: str | None = Field(None, description="By default the newest known.")
    hardware: CheckHardwareIn
    settings: dict[str, Any] | None = Field(None, description=f"Any of {', '.join(SETTING_NAMES)}.")
    flags: str | None = Field(None, description="The server's other flags. A value that may be secret is not kept.")
    replicas: Any = Field(None, description="Copies of the server, each on `hardware` of its own. By default 1.")
    load: LoadIn | None = Field(  # type: ignore[valid-type]
        None,
        description="For `speed`: both lengths, and one of `max_concurrency`, `request_rate` and `burst`.",
    )


class NamedCheckIn(CheckIn):
    name: str | None = Field(None, description="By default the model's.")


class CheckPatch(Body):
    model_config = example({"name": "Chat, before the upgrade"})

    name: str


class CheckHeadOut(Schema):
    id: int
    name: str
    source: str
    created_by: str
    created_at: datetime


class CheckRowOut(CheckHeadOut):
    gpu: str
    gpu_count: int
    engine: str
    verdict: Verdict
    asked_max_model_len: int
    max_model_len: int | None


class WarningOut(Schema):
    id: int
    name: str
    code: str
    message: str
    created_at: datetime
    check_id: int | None = Field(validation_alias="raised_by_id")


class NoticeOut(Schema):
    code: str
    message: str
    level: Level = Field("warning", description="`error` and `unknown` give the verdict; a `note` changes nothing.")


_PERCENTILES: dict[str, Any] = dict.fromkeys(Percentiles._fields, float)
PercentilesOut = create_model("PercentilesOut", __base__=Schema, **_PERCENTILES)
_SPEED_FIELDS: dict[str, Any] = Speed.__annotations__ | {"ttft_ms": PercentilesOut, "tpot_ms": PercentilesOut}
SpeedOut = create_model("SpeedOut", __base__=Schema, summary=str, **_SPEED_FIELDS)

_RESULT_FIELDS: dict[str, Any] = {"summary": str, "users": int, **RESULT_FIELDS}
_RESULT_FIELDS |= {"warnings": list[NoticeOut], "speed": (SpeedOut | None, None)}
ResultOut = create_model("ResultOut", __base__=Schema, **_RESULT_FIELDS)
CheckOut = create_model("CheckOut", __base__=CheckHeadOut, request=dict[str, Any], **_RESULT_FIELDS)


@router.post("/checks", response={201: CheckOut})
def add_check(request: UserRequest, body: NamedCheckIn) -> Status[dict[str, Any]]:
    """Checks whether a model fits, and stores the answer. A refusal is an answer too."""
    name = read_short_name(body.name) if body.name else ""
    stored = services.store_check(request.caller, *_run(body), Check.Source.API, name=name)
    return Status(201, stored.to_json())


@router.post("/checks/preview", response=ResultOut)
@requires(Role.VIEWER)
def preview_check(request: UserRequest, body: CheckIn) -> dict[str, Any]:
    """The same answer with nothing stored, so a viewer may ask."""
    return _run(body)[1].to_json()


@router.get("/checks", response=list[CheckRowOut])
@paginate
def list_checks(request: UserRequest, name: str | None = None, verdict: Verdict | None = None) -> QuerySet[Check]:
    """Stored checks, newest first."""
    wanted = {field: value for field, value in {"name": name, "verdict": verdict}.items() if value}
    # Either order has an index, through which an offset skips rows without reading them.
    order = ["-id"] if wanted else ["-created_at", "-id"]
    return Check.objects.filter(**wanted).defer("request", "result").order_by(*order)


@router.get("/checks/{int:check_id}", response=CheckOut)
def get_check(request: UserRequest, check_id: int) -> dict[str, Any]:
    """One check, as it was asked and answered."""
    return get_object_or_404(Check, pk=check_id).to_json()


@router.patch("/checks/{int:check_id}", response=CheckOut)
def rename_check(request: UserRequest, check_id: int, body: CheckPatch) -> dict[str, Any]:
    """Names a check that was saved on the page or sent to the API."""
    stored = get_object_or_404(Check, pk=check_id)
    services.rename_check(request.caller, stored, body.name)
    return stored.to_json()


@router.delete("/checks/{int:check_id}", response={204: None})
def delete_check(request: UserRequest, check_id: int) -> Status[None]:
    """Deletes such a check. Its warnings and verifications remain."""
    services.delete_check(request.caller, get_object_or_404(Check, pk=check_id))
    return Status(204, None)


@router.get("/warnings", response=list[WarningOut])
@paginate
def list_warnings(request: UserRequest, name: str | None = None) -> QuerySet[StoredWarning]:
    """Stored warnings, newest first. A clamp's code is `max_model_len_clamped`."""
    warnings = StoredWarning.objects.order_by("-id")
    return warnings.filter(name=name) if name else warnings


def _run(body: CheckIn) -> tuple[CheckRequest, CheckResult]:
    lookup = StoredLookup()
    asked = read_check(body.model_dump(exclude={"name"}), lookup)
    return asked, check(asked, lookup)
