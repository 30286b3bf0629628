"""Changes to what is audited."""

from django.db import transaction
from django.utils import timezone

from kvdash.accounts.roles import Caller
from kvdash.accounts.services.activity import record
from kvdash.audits.declared.definition import Definition
from kvdash.audits.models import Audit
from kvdash.audits.services.findings import close_all
from kvdash.audits.services.pairs import replace_pairs
from kvdash.audits.services.runs import lock_audit, restart_run
from kvdash.web.validation import save_valid


@transaction.atomic
def save_audit(caller: Caller, definition: Definition, audit: Audit | None = None) -> Audit:
    audit = lock_audit(audit) if audit else Audit()
    action, schedule = "changed" if audit.pk else "created", definition.schedule
    if not definition.enabled:
        audit.next_run_at = None
    elif audit.next_run_at is None or schedule != audit.schedule:
        audit.next_run_at = schedule.next_after(timezone.now())
    audit.name, audit.enabled = definition.name, definition.enabled
    audit.policy = definition.policy.to_json()
    audit.cron, audit.time_zone = schedule.cron, schedule.time_zone
    audit.deployments, audit.servers = list(definition.deployments), list(definition.servers)
    audit.manifests = list(definition.manifests)
    save_valid(audit)
    record(caller, action, audit, f"{audit.cron} {audit.time_zone}" if audit.enabled else "off")
    if definition.pairs is not None:
        difference = replace_pairs(audit, definition.pairs)
        if difference and action == "changed":
            record(caller, "replaced the pairs of", audit, difference)
    restart_run(audit)
    return audit


@transaction.atomic
def delete_audit(caller: Caller, audit: Audit) -> None:
    lock_audit(audit)
    close_all(audit.findings.all(), "Its audit was deleted.")
    audit.findings.update(silenced_until=None)
    record(caller, "deleted", audit)
    audit.delete()
