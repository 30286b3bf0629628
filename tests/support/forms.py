"""The forms of every page, and bodies for every endpoint, that the rows of `support.installation` accept."""

import re

from django.core.files.uploadedfile import SimpleUploadedFile

from support.routes import page_routes

_PLAUSIBLE = {"model": "Qwen/Qwen3-8B", "gpu": "L4", "name": "typed", "context": "8192", "users": "2", "log": "x"}
_TRACE = b'{"timestamp": 0, "input_length": 9, "output_length": 9, "hash_ids": [0]}'


def page_forms(client):
    """By their paths. Those for passwords are Django's own."""
    pages = {path: client.get(path).context for path in page_routes() if path not in ("/sign-in", "/account")}
    return {path: context["form"] for path, context in pages.items() if context and "form" in context}


def filled(form):
    def plausible(field):
        if field.name == "trace":
            return SimpleUploadedFile("trace", _TRACE)
        return field.value() or _PLAUSIBLE.get(field.name, [])

    return {field.name: plausible(field) for field in form}


def body_as_stored(client, path, operation):
    """A body for a PUT or a PATCH that repeats what the API says of the row."""
    from kvdash.api import api

    schemas = api.get_openapi_schema()["components"]["schemas"]
    accepted = schemas[re.search(r"schemas/(\w+)", str(operation["requestBody"]))[1]]["properties"]
    rows = client.get(path.removesuffix("/1")).json()["items"]
    row = next(row for row in rows if row["id"] == 1)
    return {name: row[name] for name in accepted if row.get(name) is not None}
