from datetime import datetime
from typing import Annotated, Any, Literal

from django.db.models import QuerySet
from django.shortcuts import get_object_or_404
from ninja import Field, Router, Schema, Status
from ninja.pagination import paginate

from kvdash.accounts.access import UserRequest
from kvdash.audits.api.audits import RunOut
from kvdash.audits.models import Finding, Run
from kvdash.audits.services import pairs, silences
from kvdash.web.json_body import Body, example

router = Router(tags=["Findings and alerts"])
State = Literal["unresolved", "open", "acknowledged", "silenced", "resolved", "all"]
Id = Annotated[int, Field(ge=1, le=2**53)]


class FindingOut(Schema):
    id: int
    audit_id: int | None
    rule_id: int | None = Field(description="Set for a live alert.")
    source: str = Field(description="The audit's or the rule's name.")
    target_kind: str = Field(description="deployment, server, pair, manifest, host or audit.")
    target_id: int | None = Field(description="It stays the same when the target is renamed.")
    target: str
    kind: str
    title: str
    severity: str
    state: str = Field(description="open, acknowledged, silenced or resolved.")
    message: str
    evidence: dict[str, Any]
    remedies: list[Any] = Field(description="As a check's: each `request` was run, and does what is wanted.")
    opened_at: datetime
    resolved_at: datetime | None
    resolution: str
    acknowledged_by: str
    silenced_until: datetime | None


class SilenceIn(Body):
    model_config = example({"hours": 8})

    hours: float


class RemedyIn(Body):
    model_config = example({"summary": "Use 2 × L40S."})

    summary: str = Field(description="The `summary` of one of the finding's remedies.")


@router.get("/findings", response=list[FindingOut])
@paginate
def list_findings(request: UserRequest, state: State = "unresolved", audit_id: Id | None = None) -> QuerySet[Finding]:
    """Findings and live alerts, newest first."""
    found = Finding.objects.in_state(state).order_by("-pk")
    return found if audit_id is None else found.filter(audit=audit_id)


@router.get("/alerts", response=list[FindingOut])
@paginate
def list_alerts(request: UserRequest, state: State = "unresolved") -> QuerySet[Finding]:
    """Only the live alerts. Each is a finding, and is acknowledged or silenced as one."""
    return Finding.objects.in_state(state).filter(rule__isnull=False).order_by("-pk")


@router.get("/findings/{int:finding_id}", response=FindingOut)
def get_finding(request: UserRequest, finding_id: int) -> Finding:
    """One finding or alert."""
    return get_object_or_404(Finding, pk=finding_id)


@router.post("/findings/{int:finding_id}/acknowledge", response=FindingOut)
def acknowledge_finding(request: UserRequest, finding_id: int) -> Finding:
    """Takes it off the overview, unless it gets worse."""
    return silences.acknowledge(request.caller, get_finding(request, finding_id))


@router.post("/findings/{int:finding_id}/silence", response=FindingOut)
def silence_finding(request: UserRequest, finding_id: int, body: SilenceIn) -> Finding:
    """Keeps it quiet for a time, even if it resolves and comes back."""
    return silences.silence(request.caller, get_finding(request, finding_id), body.hours)


@router.post("/findings/{int:finding_id}/reopen", response=FindingOut)
def reopen_finding(request: UserRequest, finding_id: int) -> Finding:
    """Takes back an acknowledgement or a silence, even one that has outlasted its finding."""
    return silences.reopen(request.caller, get_finding(request, finding_id))


@router.post("/findings/{int:finding_id}/apply", response={202: RunOut})
def apply_remedy(request: UserRequest, finding_id: int, body: RemedyIn) -> Status[Run]:
    """Changes a finding's pair as a remedy says, and runs its audit."""
    finding = get_finding(request, finding_id)
    return Status(202, pairs.apply_remedy(request.caller, finding, body.summary))
