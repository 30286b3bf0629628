"""A check as the address of the check page, so that it can be shared and changed."""

import shlex
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import urlencode

from django.core import signing
from django.urls import reverse

from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.errors import InputError
from kvdash_inference.hardware.units import GIB, MIB

# Common proxies refuse an address of more than 8 KiB.
MAX_PACKED_CHARACTERS = 6000

# The signature keeps us from unpacking what we did not pack, which could expand without bound.
_SALT = "kvdash.planning.links"


def check_url(request: CheckRequest, other_flags: Sequence[str] = ()) -> str:
    return f"{reverse('planning:check')}?{check_query(request, other_flags)}"


def check_query(request: CheckRequest, other_flags: Sequence[str] = ()) -> str:
    hardware, settings = request.hardware, request.settings.to_json()
    # Left out, the size follows the count when that is changed on the page.
    if settings.get("tensor_parallel_size") == hardware.count and "pipeline_parallel_size" not in settings:
        del settings["tensor_parallel_size"]
    if (cache_bytes := settings.get("kv_cache_memory_bytes")) and cache_bytes % MIB == 0:
        unit, unit_bytes = ("MiB", MIB) if cache_bytes % GIB else ("GiB", GIB)
        settings["kv_cache_memory_bytes"] = f"{cache_bytes // unit_bytes}{unit}"
    return query_string(
        {
            **({"model": request.model} if isinstance(request.model, str) else {"config": pack_config(request.model)}),
            **hardware.to_json(),
            "engine": request.engine,
            "engine_version": request.engine_version,
            **settings,
            "flags": shlex.join(other_flags),
        }
    )


def query_string(fields: Mapping[str, Any]) -> str:
    spelled = {name: str(value).lower() if isinstance(value, bool) else value for name, value in fields.items()}
    return urlencode({name: value for name, value in spelled.items() if value not in (None, "")}, safe="/")


def pack_config(config: Mapping[str, Any]) -> str:
    return signing.Signer(salt=_SALT).sign_object(config, compress=True)


def unpack_config(packed: str) -> dict[str, Any]:
    try:
        return signing.Signer(salt=_SALT).unsign_object(packed)
    except signing.BadSignature as error:
        message = "This link's config.json was cut short, or comes from another kvdash. Upload it again."
        raise InputError(message, field="model") from error
