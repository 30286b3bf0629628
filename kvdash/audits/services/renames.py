"""People choose targets by name, so whatever has chosen one follows it to its new name."""

from collections.abc import Collection
from typing import Any

from django.db import transaction
from django.db.models import Model, QuerySet

from kvdash.audits.models import AlertRule, Audit, Channel, Finding
from kvdash.audits.models.audits import PATTERN_FIELDS
from kvdash.audits.rules.target import renamed_in
from kvdash.audits.services.notifications import notify
from kvdash.audits.services.runs import restart_run
from kvdash.audits.targets.names import target_names
from kvdash.fleet.workloads import KINDS, SOURCES


def before_workload_is_saved(
    sender: type[Model], instance: Any, update_fields: Collection[str] | None, **signal: object
) -> None:
    if instance.pk is None or (update_fields and "name" not in update_fields):
        return
    stored = sender._default_manager.filter(pk=instance.pk).values_list("name", flat=True)
    if (old := stored.first()) not in (None, instance.name):
        [kind] = (kind.name for kind in (*KINDS.values(), SOURCES) if kind.model is sender)
        follow_rename(kind, instance.pk, old, instance.name)


@transaction.atomic
def follow_rename(kind: str, target_id: int, old: str, new: str) -> None:
    """Call it just before the new name is saved. Locks are taken in the order that rounds use."""
    namesakes = [name for name in target_names() if name.casefold() == old.casefold()]
    is_shared = len(namesakes) > 1
    if kind in (*KINDS, SOURCES.name):
        _rename_in(AlertRule.objects.all(), "only", old, new, keep_old=is_shared)
    if kind in KINDS:
        for audit in _rename_in(Audit.objects.all(), PATTERN_FIELDS[kind], old, new):
            restart_run(audit)
    own = Finding.objects.about(kind, target_id)
    own.update(target=new)
    _rename_in(Channel.objects.all(), "only", old, new, keep_old=is_shared)
    notify(list(own.unresolved()))


def _rename_in(rows: QuerySet[Any], field: str, old: str, new: str, *, keep_old: bool = False) -> list[Any]:
    """Gives every row that covers the target, whether or not its patterns had to change."""
    covering = []
    for row in rows.select_for_update(no_key=True).order_by("pk"):
        if patterns := renamed_in(getattr(row, field), old, new, keep_old=keep_old):
            rows.filter(pk=row.pk).update(**{field: patterns})
            covering.append(row)
    return covering
