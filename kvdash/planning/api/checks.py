from dataclasses import fields, replace
from datetime import datetime
from typing import Any

from django.db.models import QuerySet
from django.shortcuts import get_object_or_404
from ninja import Field, Router, Schema, Status
from ninja.pagination import paginate
from pydantic import create_model

from kvdash.accounts.access import Request, requires
from kvdash.accounts.roles import Role
from kvdash.planning.models import Check, StoredWarning
from kvdash.planning.services.checks import store_check
from kvdash.profiles.lookup import StoredLookup
from kvdash.web.json_body import Body, example
from kvdash_inference.advice.check import check
from kvdash_inference.advice.pasted import with_known_model
from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.capacity.result import CheckResult, Verdict
from kvdash_inference.capacity.settings import SETTING_NAMES
from kvdash_inference.commands import read_command
from kvdash_inference.errors import InputError

router = Router(tags=["Checks"])


class CheckHardwareIn(Body):
    gpu: str = Field(description="A card of the catalogue, a hardware profile, or `cpu`.")
    count: Any = Field(None, description="By default, what the parallel sizes need.")
    memory_gib: Any = Field(None, description="The card's size, where it is not the catalogue's.")


class CheckIn(Body):
    model_config = example(
        {"model": "Qwen/Qwen3-32B", "hardware": {"gpu": "L40S", "count": 2}, "settings": {"max_model_len": 32768}}
    )

    model: Any = Field(None, description="A profile, a Hub id, a catalogue name, a folder, or a config.json's content.")
    command: str | None = Field(None, description="A `vllm serve` line in place of `model`. Other fields win over it.")
    engine: str | None = Field(None, description="`kvdash` (the default) or `vllm`.")
    engine_version: str | None = Field(None, description="vLLM's; by default the newest known.")
    hardware: CheckHardwareIn
    settings: dict[str, Any] | None = Field(None, description=f"Any of {', '.join(SETTING_NAMES)}.")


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


_RESULT_FIELDS: dict[str, Any] = {"summary": str, "users": int} | {
    field.name: field.type for field in fields(CheckResult)
}
ResultOut = create_model("ResultOut", __base__=Schema, **_RESULT_FIELDS)
CheckOut = create_model("CheckOut", __base__=CheckHeadOut, request=dict[str, Any], **_RESULT_FIELDS)


@router.post("/checks", response={201: CheckOut})
def add_check(request: Request, body: CheckIn) -> Status[dict[str, Any]]:
    """Checks whether a model fits, and stores the answer. A refusal is an answer too."""
    return Status(201, store_check(request.caller, *_run(body), Check.Source.API).to_json())


@router.post("/checks/preview", response=ResultOut)
@requires(Role.VIEWER)
def preview_check(request: Request, body: CheckIn) -> dict[str, Any]:
    """The same answer with nothing stored, so a viewer may ask."""
    return _run(body)[1].to_json()


@router.get("/checks", response=list[CheckRowOut])
@paginate
def list_checks(request: Request, name: str | None = None, verdict: Verdict | None = None) -> QuerySet[Check]:
    """Stored checks, newest first."""
    wanted = {field: value for field, value in {"name": name, "verdict": verdict}.items() if value}
    # Either order has an index, through which an offset skips rows without reading them.
    order = ["-id"] if wanted else ["-created_at", "-id"]
    return Check.objects.filter(**wanted).defer("request", "result").order_by(*order)


@router.get("/checks/{int:check_id}", response=CheckOut)
def get_check(request: Request, check_id: int) -> dict[str, Any]:
    """One check, as it was asked and answered."""
    return get_object_or_404(Check, pk=check_id).to_json()


@router.get("/warnings", response=list[WarningOut])
@paginate
def list_warnings(request: Request, name: str | None = None) -> QuerySet[StoredWarning]:
    """Stored warnings, newest first. A clamp's code is `max_model_len_clamped`."""
    warnings = StoredWarning.objects.order_by("-id")
    return warnings.filter(name=name) if name else warnings


def _run(body: CheckIn) -> tuple[CheckRequest, CheckResult]:
    given = body.model_dump(exclude={"command"}, exclude_none=True)
    lookup = StoredLookup()
    line = None if body.command is None else with_known_model(read_command(body.command), lookup)
    if line:
        if "model" in given:
            raise InputError("Give model or command, not both.", field="model")
        # vLLM uses one device unless its line says otherwise, however many there are.
        settings = {"tensor_parallel_size": 1, **line.settings, **(body.settings or {})}
        given = line.request(body.hardware.gpu) | given | {"settings": settings}
    asked = CheckRequest.from_json(given)
    result = check(asked, lookup)
    return asked, replace(result, warnings=result.warnings + line.warnings) if line else result
