"""Changes to what is audited."""

from collections.abc import Sequence

from django.db import transaction
from django.utils import timezone

from kvdash.accounts.roles import Caller
from kvdash.accounts.services.activity import record
from kvdash.audits.declared.definition import MAX_PAIRS, DeclaredPair, Definition, placed
from kvdash.audits.models import Audit, Pair
from kvdash.audits.services.findings import close_all
from kvdash.profiles.folders import allowed_path
from kvdash.profiles.lookup import StoredLookup
from kvdash.web.json_body import storable
from kvdash.web.validation import save_valid
from kvdash_inference.errors import InputError


@transaction.atomic
def save_audit(caller: Caller, definition: Definition, audit: Audit | None = None) -> Audit:
    audit = Audit.objects.select_for_update().get(pk=audit.pk) if audit else Audit()
    action, schedule = "changed" if audit.pk else "created", definition.schedule
    if not definition.enabled:
        audit.next_run_at = None
    elif audit.next_run_at is None or schedule != audit.schedule:
        audit.next_run_at = schedule.next_after(timezone.now())
    audit.name, audit.enabled, audit.policy = definition.name, definition.enabled, definition.policy.to_json()
    audit.cron, audit.time_zone = schedule.cron, schedule.time_zone
    audit.deployments, audit.servers = list(definition.deployments), list(definition.servers)
    save_valid(audit)
    if definition.pairs is not None:
        audit.pairs.all().delete()
        _store_pairs(audit, definition.pairs)
    record(caller, action, audit, f"{audit.cron} {audit.time_zone}" if audit.enabled else "off")
    return audit


@transaction.atomic
def delete_audit(caller: Caller, audit: Audit) -> None:
    Audit.objects.select_for_update().filter(pk=audit.pk).first()
    close_all(audit.findings.all(), "Its audit was deleted.")
    record(caller, "deleted", audit)
    audit.delete()


@transaction.atomic
def add_pair(caller: Caller, audit: Audit, declared: DeclaredPair) -> Pair:
    if audit.pairs.filter(name=declared.name).exists():
        raise InputError(f"This audit has a pair named {declared.name} already. Choose another name.", field="name")
    if audit.pairs.count() >= MAX_PAIRS:
        raise InputError(f"An audit takes at most {MAX_PAIRS:,} pairs. Make a second audit.")
    [pair] = _store_pairs(audit, [declared])
    record(caller, "added", pair, f"to {audit}")
    return pair


@transaction.atomic
def delete_pair(caller: Caller, pair: Pair) -> None:
    record(caller, "deleted", pair, f"from {pair.audit}")
    pair.delete()


def _store_pairs(audit: Audit, pairs: Sequence[DeclaredPair]) -> list[Pair]:
    """A model is read only by a run, since that may ask the Hub."""
    lookup = StoredLookup()
    for pair in pairs:
        with placed(None, pair.name):
            lookup.hardware(pair.request.hardware)
            if isinstance(pair.request.model, str):
                allowed_path(pair.request.model)
    rows = [Pair(audit=audit, name=pair.name, request=storable(pair.request.to_json())) for pair in pairs]
    return Pair.objects.bulk_create(rows)
