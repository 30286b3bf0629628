"""An admin's changes to watched servers."""

from django.db import transaction

from kvdash.accounts.roles import Caller
from kvdash.accounts.services.activity import record
from kvdash.fleet.models import WatchedServer
from kvdash.fleet.watching.addresses import base_url, read_key
from kvdash.profiles.lookup import StoredLookup
from kvdash.web.validation import save_valid
from kvdash_inference.advice.request import Hardware, read_name
from kvdash_inference.errors import InputError

_SCRAPED = (
    "engine",
    "metrics_facts",
    "described_facts",
    "engines",
    "scraped_at",
    "described_at",
    "problem",
)


@transaction.atomic
def save_server(
    caller: Caller,
    server: WatchedServer,
    *,
    name: str,
    url: str = "",
    api_key: str | None = None,
    gpu: str = "",
    gpu_count: int | str | None = None,
    model: str = "",
    enforce_eager: bool | None = None,
) -> WatchedServer:
    """With no `api_key` the stored one is kept, unless the URL changes: it must go nowhere else."""
    action = "changed" if server.pk else "added"
    if server.pk:
        server.refresh_from_db()
    if server.source_id:
        if url.strip():
            raise InputError("A discovered server has no url. Its source gives those of its pods.", field="url")
        # With a new key, they may say more.
        server.pods = [pod | {"described": None} for pod in server.pods]
    elif (url := base_url(url)) != server.url:
        server.url = url
        for field in ("api_key", *_SCRAPED):
            setattr(server, field, getattr(WatchedServer(), field))
    if api_key is not None:
        server.api_key = read_key(api_key, "api_key")
    server.name = read_name(name, "name", "be one line of text")
    server.model, server.described_at = model.strip(), None
    server.gpu, server.gpu_count = _read_hardware(gpu, gpu_count)
    server.enforce_eager = enforce_eager
    save_valid(server)
    record(caller, action, server, url)
    return server


def _read_hardware(gpu: str, count: int | str | None) -> tuple[str, int]:
    if not gpu.strip():
        return "", 1
    hardware = Hardware.from_json({"gpu": gpu, "count": count})
    return StoredLookup().hardware(hardware).name, hardware.count


@transaction.atomic
def delete_server(caller: Caller, server: WatchedServer) -> None:
    if server.pods:
        raise InputError(f"{server.source} would find it again. Narrow that source's selector first.")
    record(caller, "deleted", server)
    server.delete()
