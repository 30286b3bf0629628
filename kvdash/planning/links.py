"""A check as the address of the check page, so that it can be shared and changed."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import urlencode

from django.core import signing
from django.urls import reverse

from kvdash_inference.advice.request import CheckRequest, ModelReference
from kvdash_inference.errors import InputError
from kvdash_inference.hardware.units import GIB, MIB

# Common proxies refuse an address of more than 8 KiB.
MAX_PACKED_CHARACTERS = 6000

# The signature keeps us from unpacking what we did not pack, which could expand without bound.
_SALT = "kvdash.planning.links"


def check_url(request: CheckRequest, users_at: int | None = None) -> str:
    """`users_at` is a further length to count the users at."""
    return f"{reverse('planning:check')}?{query_string(check_fields(request) | {'users_at': users_at})}"


def check_fields(request: CheckRequest) -> dict[str, Any]:
    """The check page's fields for a request."""
    fields = request.to_json()
    hardware, settings, load = fields.pop("hardware"), fields.pop("settings"), fields.pop("load", {})
    parallelism = request.settings.parallelism()
    if parallelism.ranks == request.hardware.count:
        # Left out, the tensor size follows the count when that is changed on the page.
        settings |= parallelism.fewest_settings() | {"tensor_parallel_size": None}
    elif settings.keys() & {"pipeline_parallel_size", "data_parallel_size"}:
        settings["tensor_parallel_size"] = parallelism.tensor
    if (cache_bytes := settings.get("kv_cache_memory_bytes")) and cache_bytes % MIB == 0:
        unit, unit_bytes = ("MiB", MIB) if cache_bytes % GIB else ("GiB", GIB)
        settings["kv_cache_memory_bytes"] = f"{cache_bytes // unit_bytes}{unit}"
    return {**model_field(fields.pop("model")), **hardware, **fields, **settings, **load}


def model_field(model: ModelReference) -> dict[str, str]:
    return {"model": model} if isinstance(model, str) else {"config": pack_config(model)}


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
