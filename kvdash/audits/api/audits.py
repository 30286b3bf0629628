from datetime import datetime
from typing import Any, Literal

from django.db.models import QuerySet
from django.http import HttpResponse
from django.shortcuts import get_object_or_404
from ninja import Field, File, Router, Schema, Status, UploadedFile
from ninja.pagination import paginate

from kvdash.accounts.access import UserRequest
from kvdash.audits.declared.definition import Definition
from kvdash.audits.declared.fleet_file import read_fleet_file
from kvdash.audits.exports import export
from kvdash.audits.models import Audit, Run
from kvdash.audits.rules.policy import Policy
from kvdash.audits.services import audits, runs, transfer
from kvdash.audits.views.transfer import export as download_fleet
from kvdash.web.json_body import Body, example

router = Router(tags=["Audits"])
_NAMES = "Names. A `*` at the end stands for any ending."


class AuditIn(Body):
    model_config = example(
        {
            "name": "nightly",
            "cron": "0 6 * * *",
            "time_zone": "Europe/Berlin",
            "policy": {"least_context": 16384, "least_users": 8},
            "servers": ["production"],
            "pairs": [{"model": "Qwen/Qwen3-8B", "hardware": {"gpu": "L40S"}}],
        }
    )

    name: str
    cron: str = "0 * * * *"
    time_zone: str = "UTC"
    enabled: bool = True
    policy: dict[str, Any] = Field(
        {},
        description=f"{', '.join(vars(Policy()))}.",
    )
    deployments: list[str] | None = Field(None, description=f"{_NAMES} With no targets at all, every one.")
    servers: list[str] | None = Field(None, description="Likewise.")
    manifests: list[str] | None = Field(None, description="Likewise, of stored manifests.")
    pairs: list[dict[str, Any]] | None = Field(None, description="Checks, each with a `name`. Left out, they are kept.")

    def definition(self) -> Definition:
        is_bare = all(each is None for each in (self.deployments, self.servers, self.manifests, self.pairs))
        everything = {"deployments": "*", "servers": "*", "manifests": "*"} if is_bare else {}
        return Definition.from_json(self.model_dump() | everything)


class AuditOut(Schema):
    id: int
    name: str
    cron: str
    time_zone: str
    enabled: bool
    policy: dict[str, Any]
    deployments: list[str]
    servers: list[str]
    manifests: list[str]
    next_run_at: datetime | None
    last_status: str | None
    last_run_at: datetime | None


class WholeAuditOut(AuditOut):
    pairs: list[dict[str, Any]]

    @staticmethod
    def resolve_pairs(audit: Audit) -> list[dict[str, Any]]:
        pairs = audit.pairs.order_by("pk").values_list("name", "request")
        return [{"name": name, **request} for name, request in pairs]


class RunOut(Schema):
    id: int
    audit_id: int
    trigger: str = Field(description="schedule, missed, manual or recheck.")
    status: str = Field(description="queued or running; then healthy, findings, incomplete, empty or failed.")
    due_at: datetime
    finished_at: datetime | None
    target_count: int
    finding_count: int
    change_count: int


class WholeRunOut(RunOut):
    changes: list[Any] = Field(description="Since the last run: opened, worsened, resolved, or another verdict.")
    targets: list[Any]


class ImportedFleetOut(Schema):
    hardware: int
    models: int
    manifests: int
    audits: int
    changes: list[str]


def _file(*content_types: str) -> dict[str, Any]:
    content: dict[str, Any] = {name: {} for name in content_types}
    return {"responses": {200: {"description": "The file.", "content": content}}}


@router.get("/audits", response=list[AuditOut])
@paginate
def list_audits(request: UserRequest) -> QuerySet[Audit]:
    """Every audit, with the status of its last run."""
    return Audit.objects.with_last_run().order_by("name")


@router.post("/audits", response={201: WholeAuditOut})
def add_audit(request: UserRequest, body: AuditIn) -> Status[Audit]:
    """Schedules an audit."""
    return Status(201, get_audit(request, audits.save_audit(request.caller, body.definition()).pk))


@router.post("/audits/import", response=ImportedFleetOut)
def import_fleet(request: UserRequest, file: File[UploadedFile]) -> dict[str, Any]:
    """Stores a fleet file's profiles and audits, replacing those of the same names. A fault changes nothing."""
    fleet = read_fleet_file(file.read())
    changes = transfer.import_fleet(request.caller, fleet)
    return {name: len(items) for name, items in vars(fleet).items()} | {"changes": changes}


@router.get("/audits/export", openapi_extra=_file("application/yaml"))
def export_fleet(request: UserRequest) -> HttpResponse:
    """Every profile and audit, as a fleet file."""
    return download_fleet(request)


@router.get("/audits/{int:audit_id}", response=WholeAuditOut)
def get_audit(request: UserRequest, audit_id: int) -> Audit:
    """One audit, with its pairs."""
    return get_object_or_404(Audit.objects.with_last_run(), pk=audit_id)


@router.put("/audits/{int:audit_id}", response=WholeAuditOut)
def replace_audit(request: UserRequest, audit_id: int, body: AuditIn) -> Audit:
    """Changes an audit. Its runs and findings stay."""
    audits.save_audit(request.caller, body.definition(), get_object_or_404(Audit, pk=audit_id))
    return get_audit(request, audit_id)


@router.delete("/audits/{int:audit_id}", response={204: None})
def delete_audit(request: UserRequest, audit_id: int) -> Status[None]:
    """Deletes an audit and its runs, and resolves its findings."""
    audits.delete_audit(request.caller, get_object_or_404(Audit, pk=audit_id))
    return Status(204, None)


@router.post("/audits/{int:audit_id}/runs", response={202: RunOut})
def run_audit(request: UserRequest, audit_id: int) -> Status[Run]:
    """Runs it now, unless a run is under way. Ask for the run until it has a `finished_at`."""
    return Status(202, runs.run_now(request.caller, get_object_or_404(Audit, pk=audit_id)))


@router.get("/audits/{int:audit_id}/runs", response=list[RunOut])
@paginate
def list_runs(request: UserRequest, audit_id: int) -> QuerySet[Run]:
    """Newest first."""
    return get_object_or_404(Audit, pk=audit_id).runs.defer("changes", "targets").order_by("-pk")


@router.get("/audit-runs/{int:run_id}", response=WholeRunOut)
def get_run(request: UserRequest, run_id: int) -> Run:
    """What it found on each target, and what changed since the run before."""
    return get_object_or_404(Run, pk=run_id)


@router.get(
    "/audit-runs/{int:run_id}/export",
    openapi_extra=_file("text/html", "text/csv", "application/json"),
)
def export_run(request: UserRequest, run_id: int, format: Literal["html", "csv", "json"] = "json") -> HttpResponse:
    """A run as a file."""
    return export(get_object_or_404(Run, pk=run_id), format)
