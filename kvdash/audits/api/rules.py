from django.db.models import QuerySet
from django.shortcuts import get_object_or_404
from ninja import Field, Router, Schema, Status
from ninja.pagination import paginate

from kvdash.accounts.access import UserRequest
from kvdash.audits.models import AlertRule
from kvdash.audits.services import rules
from kvdash.web.json_body import Body, example

router = Router(tags=["Alert rules"])


class RuleIn(Body):
    model_config = example({"name": "Nearly full", "metric": "occupancy", "fires_at": 0.8, "only": ["production"]})

    name: str
    metric: str = Field(
        description="occupancy (a share), queue, preemptions (in a minute), request_rate (a second), "
        "ttft or tpot (p90, in ms), ttft_p99, tpot_p99, clamp, failure or pod_failure."
    )
    fires_at: float | str | None = Field(
        None, description="Such as 0.9, `90%` or `2 s`. A clamp or a failure needs none."
    )
    clears_at: float | str | None = Field(None, description="Left out, four fifths of `fires_at`.")
    duration_s: int = Field(60, description="Before it fires, and before it clears.")
    severity: str = "warning"
    only: list[str] = Field([], description="Names of deployments and servers. A `*` at the end stands for any ending.")
    enabled: bool = True


class RuleOut(Schema):
    id: int
    name: str
    metric: str
    fires_at: float
    clears_at: float
    duration_s: int
    severity: str
    only: list[str]
    enabled: bool


@router.get("/alert-rules", response=list[RuleOut])
@paginate
def list_rules(request: UserRequest) -> QuerySet[AlertRule]:
    """The rules that are tried on every deployment and watched server, every five seconds."""
    return AlertRule.objects.order_by("name")


@router.post("/alert-rules", response={201: RuleOut})
def add_rule(request: UserRequest, body: RuleIn) -> Status[AlertRule]:
    """Adds a rule."""
    return Status(201, rules.save_rule(request.caller, AlertRule(), **body.model_dump()))


@router.get("/alert-rules/{int:rule_id}", response=RuleOut)
def get_rule(request: UserRequest, rule_id: int) -> AlertRule:
    """One rule."""
    return get_object_or_404(AlertRule, pk=rule_id)


@router.put("/alert-rules/{int:rule_id}", response=RuleOut)
def replace_rule(request: UserRequest, rule_id: int, body: RuleIn) -> AlertRule:
    """Changes a rule."""
    return rules.save_rule(request.caller, get_rule(request, rule_id), **body.model_dump())


@router.delete("/alert-rules/{int:rule_id}", response={204: None})
def delete_rule(request: UserRequest, rule_id: int) -> Status[None]:
    """Deletes a rule, and resolves its alerts."""
    rules.delete_rule(request.caller, get_rule(request, rule_id))
    return Status(204, None)
