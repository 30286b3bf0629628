from datetime import datetime
from typing import Any, Literal

from django.db.models import Count, QuerySet
from django.http import HttpResponse
from django.shortcuts import get_object_or_404
from ninja import Field, Router, Schema, Status
from ninja.pagination import paginate

from kvdash.accounts.access import UserRequest, requires
from kvdash.accounts.roles import Role
from kvdash.planning.diffs import answer_diff, read_given, report_on, servers_of
from kvdash.planning.models import StoredManifest
from kvdash.planning.services import manifests
from kvdash.web.json_body import Body, example, read_json
from kvdash_inference.advice.diff.markdown import as_markdown
from kvdash_inference.advice.diff.options import DiffOptions
from kvdash_inference.advice.request import read_object

router = Router(tags=["Diffs"])

_EXAMPLE = "services:\n  chat:\n    image: vllm/vllm-openai:v0.19.0\n    command: Qwen/Qwen3-8B\n    gpus: all\n"
_Files = str | dict[str, str] | list[dict[str, Any]]


class ManifestOptions(Body):
    manifest: _Files = Field(description="Its text, or several files by their names. The text is never stored.")
    gpu: str | None = Field(None, description="The card, where the file names none.")
    engine_version: str | None = Field(None, description="Where an image's tag is no version.")
    models: dict[str, str] | None = Field(None, description="Which model it is, by server or by folder.")
    ignore: list[str] | None = Field(None, description="The names of servers to leave out.")


class DiffIn(ManifestOptions):
    model_config = example({"manifest": _EXAMPLE, "from": _EXAMPLE.replace("8B", "4B"), "gpu": "L40S"})

    old: _Files | None = Field(None, alias="from", description="What is deployed now, in the same form.")
    from_stored: str | None = Field(None, description="Or the name of a stored manifest.")
    prices: dict[str, float] | None = Field(None, description="Of a card for an hour, over those of the profiles.")
    load: dict[str, Any] | None = Field(None, description="As in a check. It is put on each server.")


class ManifestIn(ManifestOptions):
    model_config = example({"name": "production", "manifest": _EXAMPLE, "gpu": "L40S"})

    name: str


class ManifestOut(Schema):
    id: int
    name: str
    options: dict[str, Any]
    server_count: int
    stored_by: str
    stored_at: datetime


_FIELDS = [each.alias or name for name, each in DiffIn.model_fields.items()]
_UPLOADS = {name: {"type": "string", "format": "binary"} for name in ("manifest", "from")}
_BODIES = {
    "application/json": DiffIn.model_json_schema(),
    "application/yaml": {"type": "string"},
    "multipart/form-data": {"type": "object", "properties": _UPLOADS, "required": ["manifest"]},
}
_DESCRIPTION = {
    "requestBody": {"required": True, "content": {kind: {"schema": schema} for kind, schema in _BODIES.items()}},
    "responses": {200: {"content": {"application/json": {"schema": {"type": "object"}}, "text/markdown": {}}}},
}


@router.post("/diffs", response=dict[str, Any], openapi_extra=_DESCRIPTION)
@requires(Role.VIEWER)
def diff(
    request: UserRequest,
    gpu: str | None = None,
    from_stored: str | None = None,
    format: Literal["json", "markdown"] = "json",
) -> Any:
    """Checks every server of a manifest, sent as JSON, as files or as the body itself. Nothing is stored."""
    report = answer_diff({"gpu": gpu, "from_stored": from_stored} | _read_body(request))
    if format == "markdown":
        return HttpResponse(as_markdown(report), content_type="text/markdown; charset=utf-8")
    return report


def _read_body(request: UserRequest) -> dict[str, Any]:
    if request.content_type == "application/json":
        given = read_json(request.body)
    elif request.content_type == "multipart/form-data":
        files = {field: {each.name: each.read() for each in uploads} for field, uploads in request.FILES.lists()}
        given = request.POST.dict() | files
    else:
        given = {"manifest": request.body}
    fields = read_object(given, "body", _FIELDS, '{"manifest": "…", "gpu": "L4"}')
    return {name: "" for name in ("manifest", "from") if given.get(name) == ""} | fields


def _counted() -> QuerySet[StoredManifest]:
    return StoredManifest.objects.annotate(server_count=Count("servers"))


@router.post("/manifests", response={201: dict[str, Any]})
def store_manifest(request: UserRequest, body: ManifestIn) -> Status[dict[str, Any]]:
    """Stores a manifest's servers for audits, in place of any of the same name. Answers as a GET of it does."""
    servers, options = servers_of(read_given(body.manifest, "manifest")), DiffOptions.from_json(body.model_dump())
    return Status(201, get_manifest(request, manifests.store_manifest(request.caller, body.name, servers, options).pk))


@router.get("/manifests", response=list[ManifestOut])
@paginate
def list_manifests(request: UserRequest) -> QuerySet[StoredManifest]:
    """By name."""
    return _counted().order_by("name")


@router.get("/manifests/{int:manifest_id}", response=dict[str, Any])
def get_manifest(request: UserRequest, manifest_id: int) -> dict[str, Any]:
    """A stored manifest, with a diff's fields for its servers as they would start now."""
    manifest = get_object_or_404(_counted(), pk=manifest_id)
    report = report_on(manifest.declared_servers(), None, manifest.diff_options)
    return ManifestOut.from_orm(manifest).model_dump() | report


@router.delete("/manifests/{int:manifest_id}", response={204: None})
def delete_manifest(request: UserRequest, manifest_id: int) -> Status[None]:
    """Audits no longer cover its servers."""
    manifests.delete_manifest(request.caller, get_object_or_404(StoredManifest, pk=manifest_id))
    return Status(204, None)
