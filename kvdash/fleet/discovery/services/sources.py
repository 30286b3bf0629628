"""An admin's changes to sources."""

from collections.abc import Sequence

from django.db import transaction

from kvdash.accounts.roles import Caller
from kvdash.accounts.services.activity import record
from kvdash.fleet.discovery import connection
from kvdash.fleet.models import DiscoverySource
from kvdash.fleet.watching.addresses import read_key
from kvdash.web.validation import save_valid
from kvdash_inference.advice.request import read_name
from kvdash_inference.errors import InputError


@transaction.atomic
def save_source(
    caller: Caller,
    source: DiscoverySource,
    *,
    name: str,
    kind: str,
    url: str,
    token: str | None = None,
    username: str = "",
    ca_certificate: str = "",
    namespaces: Sequence[str] = (),
    selector: str = "",
    group_by: str = "",
) -> DiscoverySource:
    """With no `token` the stored one is kept, unless the URL changes: it must go nowhere else."""
    action = "changed" if source.pk else "added"
    if source.pk:
        source.refresh_from_db()
    source.name, source.kind = read_name(name, "name", "be one line of text"), connection.read_kind(kind)
    if (url := connection.source_url(source.kind, url)) != source.url:
        source.url, source.token, source.problem = url, "", ""
        source.listing, source.listed_at = [], None
        # The keys of its servers would otherwise go to whatever pods the new address lists.
        if source.pk:
            source.servers.update(api_key="")
    if token is not None:
        source.token = read_key(token, "token")
    source.username = username.strip()
    if source.username and source.kind == source.Kind.KUBERNETES:
        raise InputError("username is only for Prometheus. A cluster takes a token alone.", field="username")
    source.ca_certificate = connection.read_certificates(ca_certificate)
    source.namespaces = connection.read_namespaces(namespaces)
    source.selector = connection.read_selector(source.kind, selector)
    source.group_by = connection.read_label(source.kind, group_by)
    # Each spec is read again, with the rights and the grouping that apply now.
    source.listing = [pod | {"is_outdated": True} for pod in source.listing]
    save_valid(source)
    record(caller, action, source, url)
    return source


@transaction.atomic
def delete_source(caller: Caller, source: DiscoverySource) -> None:
    """Its servers go with it."""
    record(caller, "deleted", source)
    source.delete()
