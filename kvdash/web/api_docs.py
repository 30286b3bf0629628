"""The OpenAPI description, and its reference page, which needs no script and no other host."""

import json
import shlex
from collections import defaultdict
from functools import cached_property
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from ninja import NinjaAPI
from ninja.openapi.docs import DocsBase
from ninja.openapi.schema import OpenAPISchema

from kvdash.web.problems import PROBLEM_JSON

Json = dict[str, Any]

_PROBLEM = {
    "type": "object",
    "required": ["title", "status", "detail"],
    "properties": {"title": {"type": "string"}, "status": {"type": "integer"}, "detail": {"type": "string"}},
}


class DescribedApi(NinjaAPI):
    """Its description includes the errors, and is built once: that takes a tenth of a second."""

    def get_openapi_schema(self, **_: Any) -> OpenAPISchema:
        return self._description

    @cached_property
    def _description(self) -> OpenAPISchema:
        description = super().get_openapi_schema()
        description["components"]["schemas"]["Problem"] = _PROBLEM
        content = {PROBLEM_JSON: {"schema": {"$ref": "#/components/schemas/Problem"}}}
        for operations in description["paths"].values():
            for operation in operations.values():
                operation["responses"]["4XX"] = {"description": "`detail` names the cause.", "content": content}
        return description


class ReferencePage(DocsBase):
    def render_page(self, request: HttpRequest, api: NinjaAPI, **kwargs: Any) -> HttpResponse:
        description = api.get_openapi_schema()
        schemas = description["components"]["schemas"]
        groups = defaultdict(list)
        for path, operations in description["paths"].items():
            url = request.build_absolute_uri("/").rstrip("/") + path
            for method, operation in operations.items():
                entry = {"method": method.upper(), "path": path, **_describe(method.upper(), url, operation, schemas)}
                groups[operation.get("tags", ["Other"])[0]].append(entry)
        return render(request, "api_docs.html", {"groups": sorted(groups.items())})


def _describe(method: str, url: str, operation: Json, schemas: Json) -> Json:
    media_type, body = _content(operation.get("requestBody", {}), schemas)
    status, response = min(operation["responses"].items(), key=lambda item: str(item[0]))
    parameters = [_field(item["name"], item["schema"], item["required"], schemas) for item in operation["parameters"]]
    return {
        "summary": operation.get("description") or operation["summary"],
        "tables": {
            "Parameters": parameters,
            f"Body ({media_type})": _fields(body, schemas),
            f"Answer ({status})": _fields(_content(response, schemas)[1], schemas),
        },
        "example": _curl(method, url, media_type, body),
    }


def _content(message: Json, schemas: Json) -> tuple[str, Json]:
    contents: Json = message.get("content") or {"": {}}
    media_type, content = next(iter(contents.items()))
    return media_type, _resolved(content.get("schema", {}), schemas)


def _resolved(schema: Json, schemas: Json) -> Json:
    return schemas[schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema


def _fields(schema: Json, schemas: Json, prefix: str = "") -> list[Json]:
    """An object's fields, and those of the objects directly in it."""
    rows = []
    for name, field in schema.get("properties", {}).items():
        rows.append(_field(prefix + name, field, name in schema.get("required", ()), schemas))
        if not prefix:
            inner = _resolved(field.get("items", field), schemas)
            rows += _fields(inner, schemas, f"{name}[]." if "items" in field else f"{name}.")
    return rows


def _field(name: str, schema: Json, required: bool, schemas: Json) -> Json:
    return {"name": name, "type": _type(schema, schemas), "required": required, "note": schema.get("description", "")}


def _type(schema: Json, schemas: Json) -> str:
    schema = _resolved(schema, schemas)
    if "enum" in schema:
        return " | ".join(map(json.dumps, schema["enum"]))
    if "anyOf" in schema:
        return " | ".join(_type(option, schemas) for option in schema["anyOf"])
    return schema.get("format") or schema.get("type", "any")


def _curl(method: str, url: str, media_type: str, body: Json) -> str:
    words = [] if method == "GET" else ["-X", method]
    required = body.get("required", ())
    if media_type == "multipart/form-data":
        words += [word for name in required for word in ("-F", f"{name}=@FILE" if name == "file" else f"{name}=…")]
    elif media_type == "application/json":
        example = body["examples"][0] if "examples" in body else dict.fromkeys(required, "…")
        words += ["-H", f"Content-Type: {media_type}", "-d", json.dumps(example, ensure_ascii=False)]
    return f'curl -H "Authorization: Bearer $KVDASH_TOKEN" {shlex.join([*words, url])}'
