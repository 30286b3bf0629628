from datetime import datetime
from typing import Any

from django.db.models import QuerySet
from django.shortcuts import get_object_or_404
from ninja import Field, Router, Schema, Status
from ninja.pagination import paginate

from kvdash.accounts.access import UserRequest
from kvdash.fleet.api.deployment_schemas import HostReference
from kvdash.fleet.models import Verification
from kvdash.fleet.services import verifications as services
from kvdash.planning.models import Check
from kvdash.web.json_body import Body

router = Router(tags=["Verifications"])


class VerifyIn(Body):
    host: HostReference = Field(None, description="By default any host that has the check's card.")
    random_weights: bool = Field(
        False,
        description="Skips the download. A bare config always gets random weights.",
    )


_ANYWHERE = VerifyIn(host=None, random_weights=False)


class VerificationRowOut(Schema):
    id: int
    check_id: int | None = Field(validation_alias="subject_id")
    model: str = Field(validation_alias="deployment.model")
    state: str = Field(
        description="`starting` and `running`; then `passed`, `failed`, `refused` or `stopped`.",
    )
    message: str = Field(validation_alias="deployment.message")
    random_weights: bool = Field(validation_alias="deployment.has_random_weights")
    host: str = Field(validation_alias="host_name")
    device: str = Field(validation_alias="device_name")
    shortfalls: list[str]
    created_at: datetime
    finished_at: datetime | None


class VerificationOut(VerificationRowOut):
    predicted: dict[str, Any] = Field(description="A check's result, for the device that was used.")
    measured: dict[str, Any] | None = Field(
        description="The engine's own, with what the requests did under `trial`.",
    )


@router.post("/checks/{int:check_id}/verify", response={201: VerificationOut})
def verify_check(
    request: UserRequest,
    check_id: int,
    body: VerifyIn = _ANYWHERE,
) -> Status[Verification]:
    """Starts an engine, and sends the longest request and then the promised number at once."""
    check = get_object_or_404(Check, pk=check_id)
    return Status(201, services.verify(request.caller, check, **body.model_dump()))


@router.get("/verifications", response=list[VerificationRowOut])
@paginate
def list_verifications(request: UserRequest) -> QuerySet[Verification]:
    """Newest first."""
    return Verification.objects.listed().order_by("-id")


@router.get("/verifications/{int:verification_id}", response=VerificationOut)
def get_verification(request: UserRequest, verification_id: int) -> Verification:
    """Predicted beside measured."""
    return get_object_or_404(Verification, pk=verification_id)


@router.delete("/verifications/{int:verification_id}", response=VerificationOut)
def stop_verification(request: UserRequest, verification_id: int) -> Verification:
    """Stops one that is under way."""
    verification = get_object_or_404(Verification, pk=verification_id)
    services.cancel(request.caller, verification)
    return verification
