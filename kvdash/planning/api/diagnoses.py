from collections.abc import Iterable
from datetime import datetime
from functools import partial
from typing import Any

from django.db.models import QuerySet
from django.shortcuts import get_object_or_404
from ninja import Field, Router, Schema, Status
from ninja.pagination import paginate

from kvdash.accounts.access import UserRequest
from kvdash.planning.models import StoredDiagnosis
from kvdash.planning.services import diagnoses
from kvdash.profiles.models import SavedMeasurement
from kvdash.profiles.services import delete_measurement
from kvdash.web.json_body import Body, example, read_json
from kvdash_inference.advice.diagnosis import read_log
from kvdash_inference.advice.request import read_object
from kvdash_inference.errors import InputError
from kvdash_inference.hardware.units import MIB

router = Router(tags=["Diagnoses"])


class Names(Body):
    model_config = example({"gpu": "RTX 3060"})

    model: str | None = Field(None, description="Which model it is, where the log names a folder or none.")
    gpu: str | None = Field(None, description="The card or hardware profile that it ran on.")


class LogIn(Names):
    model_config = example({"log": "ValueError: No available memory for the cache blocks.", "gpu": "RTX 3060"})

    log: str = Field(description="The log, or a few lines of it. A command before or after it is used.")


class DiagnosisRow(Schema):
    id: int
    engine: str
    model: str
    outcome: str
    cause: str
    created_by: str
    created_at: datetime


class MeasurementOut(Schema):
    id: int
    profile_id: int
    request: dict[str, Any] = Field(description="A check that now answers with the basis `measured`.")
    kv_available_bytes: int
    weights_bytes: int | None
    device_total_bytes: int | None
    saved_at: datetime


_FILE = {"type": "object", "properties": {"log": {"type": "string", "format": "binary"}}, "required": ["log"]}
_BODIES = {
    "application/json": LogIn.model_json_schema(),
    "text/plain": {"type": "string"},
    "multipart/form-data": _FILE,
}
_BODY = {"requestBody": {"required": True, "content": {kind: {"schema": schema} for kind, schema in _BODIES.items()}}}


@router.post("/diagnoses", response={201: dict[str, Any]}, openapi_extra=_BODY)
def add_diagnosis(request: UserRequest, model: str | None = None, gpu: str | None = None) -> Status[dict[str, Any]]:
    """Explains a start-up log, sent as JSON, as a file or as the body itself. The last two may be gzipped.

    The log is not stored.
    """
    chunks, fields = _read_body(request)
    stored = diagnoses.store_diagnosis(
        request.caller, read_log(chunks), fields.get("model") or model, fields.get("gpu") or gpu
    )
    return Status(201, stored.to_json())


def _read_body(request: UserRequest) -> tuple[Iterable[bytes], dict[str, Any]]:
    """A file or a bare body is read a piece at a time, so only JSON has to fit in memory."""
    if request.content_type == "application/json":
        fields = read_object(read_json(request.body), "body", list(LogIn.model_fields), '{"log": "…"}')
    elif request.content_type == "multipart/form-data":
        fields = request.POST.dict()
    else:
        return iter(partial(request.read, MIB), b""), {}
    if files := request.FILES.getlist("log") or request.FILES.getlist("file"):
        return files[0].chunks(), fields
    if not isinstance(fields.get("log"), str):
        raise InputError("log must be the text of a start-up log.", field="log")
    return [fields["log"].encode()], fields


@router.get("/diagnoses", response=list[DiagnosisRow])
@paginate
def list_diagnoses(request: UserRequest) -> QuerySet[StoredDiagnosis]:
    """Newest first."""
    return StoredDiagnosis.objects.defer("report", "result").order_by("-id")


@router.get("/diagnoses/{int:diagnosis_id}", response=dict[str, Any])
def get_diagnosis(request: UserRequest, diagnosis_id: int) -> dict[str, Any]:
    """One diagnosis, as it was answered."""
    return get_object_or_404(StoredDiagnosis, pk=diagnosis_id).to_json()


@router.delete("/diagnoses/{int:diagnosis_id}", response={204: None})
def delete_diagnosis(request: UserRequest, diagnosis_id: int) -> Status[None]:
    """Deletes a diagnosis. A measurement that was saved from it remains."""
    diagnoses.delete_diagnosis(request.caller, get_object_or_404(StoredDiagnosis, pk=diagnosis_id))
    return Status(204, None)


@router.post("/diagnoses/{int:diagnosis_id}/measurement", response={201: MeasurementOut})
def add_measurement(request: UserRequest, diagnosis_id: int, body: Names) -> Status[SavedMeasurement]:
    """Saves the log's budget to a hardware profile, for later checks of that set-up."""
    stored = get_object_or_404(StoredDiagnosis, pk=diagnosis_id)
    return Status(201, diagnoses.save_to_profile(request.caller, stored, body.model, body.gpu))


@router.get("/measurements", response=list[MeasurementOut])
@paginate
def list_measurements(request: UserRequest) -> QuerySet[SavedMeasurement]:
    """What has been saved from logs, newest first."""
    return SavedMeasurement.objects.order_by("-saved_at")


@router.delete("/measurements/{int:measurement_id}", response={204: None})
def remove_measurement(request: UserRequest, measurement_id: int) -> Status[None]:
    """Checks of that set-up go back to the estimate."""
    delete_measurement(request.caller, get_object_or_404(SavedMeasurement, pk=measurement_id))
    return Status(204, None)
