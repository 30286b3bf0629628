import time
from dataclasses import asdict

from django.http import HttpResponse, JsonResponse
from django.shortcuts import get_object_or_404
from ninja import Field, Router, Schema

from kvdash.accounts.access import UserRequest
from kvdash.fleet.history.charts import Range, chart
from kvdash.fleet.workloads import KINDS, WorkloadKey

router = Router(tags=["History"])


class MarkOut(Schema):
    time_s: float
    kind: str = Field(description="clamped, restarted, failed, preempting or rollout.")
    message: str


class HistoryOut(Schema):
    start_s: float
    end_s: float
    step_s: int
    columns: dict[str, list[float | None]] = Field(
        description="`time_s`, and a list as long for each figure. A step with no reading is left out, never zero."
    )
    marks: list[MarkOut]


@router.get("/deployments/{int:deployment_id}/history", response=HistoryOut)
def deployment_history(request: UserRequest, deployment_id: int, range: Range = "1h") -> HttpResponse:
    """TTFT, TPOT, request rate, occupancy, queue, preemptions and prefix hits over time, with marked moments."""
    return _answer(WorkloadKey("deployment", deployment_id), range)


@router.get("/watched-servers/{int:server_id}/history", response=HistoryOut)
def server_history(request: UserRequest, server_id: int, range: Range = "1h") -> HttpResponse:
    """The same for a watched server."""
    return _answer(WorkloadKey("server", server_id), range)


def _answer(key: WorkloadKey, range_name: Range) -> HttpResponse:
    """Made here, since validating twenty thousand figures would take longer than reading them."""
    get_object_or_404(KINDS[key.kind].model._default_manager.only("pk"), pk=key.id)
    drawn = chart(key, range_name, time.time())
    return JsonResponse(vars(drawn) | {"marks": [asdict(mark) for mark in drawn.marks]})
