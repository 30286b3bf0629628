"""Changes to an audit's pairs. A pair keeps its row, and so its findings, through every edit."""

from collections.abc import Sequence
from typing import Any

from django.db import transaction

from kvdash.accounts.roles import Caller
from kvdash.accounts.services.activity import record
from kvdash.audits.declared.definition import MAX_PAIRS, DeclaredPair, default_pair_name, placed
from kvdash.audits.models import Audit, Finding, Pair, Run
from kvdash.audits.services.findings import close_all
from kvdash.audits.services.renames import follow_rename
from kvdash.audits.services.runs import lock_audit, restart_run, run_now
from kvdash.profiles.folders import allowed_path
from kvdash.profiles.lookup import StoredLookup
from kvdash.web.json_body import storable
from kvdash.web.validation import save_valid
from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.errors import InputError


@transaction.atomic
def add_pair(caller: Caller, audit: Audit, declared: DeclaredPair) -> Pair:
    lock_audit(audit)
    if audit.pairs.count() >= MAX_PAIRS:
        raise InputError(f"An audit takes at most {MAX_PAIRS:,} pairs. Make a second audit.")
    pair = Pair(audit=audit)
    _save(pair, declared)
    record(caller, "added", pair, f"to {audit}")
    return pair


@transaction.atomic
def change_pair(caller: Caller, pair: Pair, declared: DeclaredPair) -> Run:
    """Its audit runs at once, since its findings and their remedies are of what it was."""
    restart_run(lock_audit(pair.audit))
    declared = _with_fitting_name(pair, declared)
    if declared.name != pair.name:
        follow_rename("pair", pair.pk, pair.name, declared.name)
    _save(pair, declared)
    Finding.objects.about("pair", pair.pk).unresolved().update(remedies=[])
    record(caller, "changed", pair, f"of {pair.audit}")
    return run_now(caller, pair.audit)


@transaction.atomic
def apply_remedy(caller: Caller, finding: Finding, summary: str) -> Run:
    """Makes a finding's pair the check of the remedy that has this summary."""
    finding.refresh_from_db()
    pair = Pair.objects.filter(pk=finding.target_id or 0).first()
    if not (finding.is_of_open_pair and pair):
        raise InputError("Only a remedy of a pair's unresolved finding can be applied.")
    requests = {remedy["summary"]: remedy["request"] for remedy in finding.remedies}
    if summary not in requests:
        raise InputError("The finding does not offer this remedy now.", field="summary")
    request = CheckRequest.from_json(requests[summary])
    return change_pair(caller, pair, DeclaredPair(pair.name, request))


@transaction.atomic
def delete_pair(caller: Caller, pair: Pair) -> None:
    restart_run(lock_audit(pair.audit))
    close_all(Finding.objects.about("pair", pair.pk), "It is no longer audited.")
    record(caller, "deleted", pair, f"from {pair.audit}")
    pair.delete()


def replace_pairs(audit: Audit, declared: Sequence[DeclaredPair]) -> str:
    """Says what changed, if anything did. Call it with the audit locked."""
    lookup = StoredLookup()
    rows = []
    for each in declared:
        with placed(None, each.name):
            rows.append(Pair(audit=audit, name=each.name, request=_checked(each.request, lookup)))
    stored = dict(audit.pairs.values_list("name", "request"))
    removed = stored.keys() - {row.name for row in rows}
    written = [row for row in rows if row.request != stored.get(row.name)]
    audit.pairs.filter(name__in=removed).delete()
    Pair.objects.bulk_create(written, update_conflicts=True, unique_fields=["audit", "name"], update_fields=["request"])
    added = sum(row.name not in stored for row in written)
    counts = {"added": added, "changed": len(written) - added, "removed": len(removed)}
    return ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)


def _with_fitting_name(pair: Pair, declared: DeclaredPair) -> DeclaredPair:
    """A name that kvdash made up describes the check, so it changes with it where it can."""
    was, now = map(default_pair_name, (CheckRequest.from_json(pair.request), declared.request))
    if declared.name == was and not pair.audit.pairs.filter(name=now).exists():
        return DeclaredPair(now, declared.request)
    return declared


def _save(pair: Pair, declared: DeclaredPair) -> None:
    if pair.audit.pairs.filter(name=declared.name).exclude(pk=pair.pk).exists():
        message = f"This audit has a pair named {declared.name} already. Choose another name."
        raise InputError(message, field="name")
    pair.name, pair.request = declared.name, _checked(declared.request, StoredLookup())
    save_valid(pair)


def _checked(request: CheckRequest, lookup: StoredLookup) -> dict[str, Any]:
    """A model is read only by a run, since that may ask the Hub."""
    lookup.hardware(request.hardware)
    if isinstance(request.model, str):
        allowed_path(request.model)
    return storable(request.to_json())
