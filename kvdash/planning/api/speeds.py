from datetime import datetime
from typing import Any

from django.db.models import QuerySet
from django.shortcuts import get_object_or_404
from ninja import Field, Router, Schema, Status
from ninja.pagination import paginate

from kvdash.accounts.access import UserRequest
from kvdash.planning.services import speeds
from kvdash.profiles.lookup import StoredLookup
from kvdash.profiles.models import SpeedMeasurement
from kvdash.web.json_body import Body, example, read_json
from kvdash_inference.advice.pasted import read_check
from kvdash_inference.advice.request import read_object
from kvdash_inference.speed.bench_results import read_bench_file, read_bench_result

router = Router(tags=["Checks"])

_EXAMPLE_RUN = {
    "completed": 200,
    "total_input_tokens": 204_800,
    "total_output_tokens": 51_200,
    "request_rate": "inf",
    "max_concurrency": 16,
    "mean_ttft_ms": 310.5,
    "mean_tpot_ms": 9.4,
}


class BenchResultIn(Body):
    model_config = example({"check": {"model": "Qwen/Qwen3-8B", "hardware": {"gpu": "H100"}}, "result": _EXAMPLE_RUN})

    check: dict[str, Any] = Field(description="The set-up that was measured, as `POST /checks` takes it.")
    result: Any = Field(description="What `vllm bench serve --save-result` wrote: one run, a list, or the text.")


class SpeedMeasurementOut(Schema):
    id: int
    request: dict[str, Any] = Field(description="A check whose `speed` now has the basis `measured`.")
    ttft_ms: float = Field(validation_alias="observed.ttft_ms")
    tpot_ms: float = Field(validation_alias="observed.tpot_ms")
    source: SpeedMeasurement.Source
    origin: str
    saved_at: datetime


class SavedSpeedsOut(Schema):
    items: list[SpeedMeasurementOut]


_PARTS = {"check": {"type": "string"}, "result": {"type": "string", "format": "binary"}}
_BODIES = {
    "application/json": {"schema": BenchResultIn.model_json_schema()},
    "multipart/form-data": {"schema": {"type": "object", "properties": _PARTS, "required": list(_PARTS)}},
}
_BODY = {"requestBody": {"required": True, "content": _BODIES}}


@router.post("/speed-measurements", response={201: SavedSpeedsOut}, openapi_extra=_BODY)
def add_speed_measurements(request: UserRequest) -> Status[dict[str, Any]]:
    """Stores each run of a `vllm bench serve` result. They correct the speed that is predicted for that set-up."""
    if request.content_type == "multipart/form-data":
        fields = {"check": read_json(request.POST.get("check", "null")), "result": request.POST.get("result")}
    else:
        fields = read_object(read_json(request.body), "body", list(_PARTS), '{"check": {…}, "result": {…}}')
    files = request.FILES.getlist("result")
    runs = read_bench_file(files[0]) if files else read_bench_result(fields.get("result") or "")
    asked = read_check(fields.get("check"), StoredLookup())
    return Status(201, {"items": speeds.save_bench_runs(request.caller, asked, runs)})


@router.get("/speed-measurements", response=list[SpeedMeasurementOut])
@paginate
def list_speed_measurements(request: UserRequest) -> QuerySet[SpeedMeasurement]:
    """Of every source, newest first."""
    return SpeedMeasurement.objects.order_by("-id")


@router.delete("/speed-measurements/{int:measurement_id}", response={204: None})
def delete_speed_measurement(request: UserRequest, measurement_id: int) -> Status[None]:
    """It no longer corrects any prediction."""
    speeds.delete_speed(request.caller, get_object_or_404(SpeedMeasurement, pk=measurement_id))
    return Status(204, None)
