from django.db.models import Model

from kvdash.accounts.changed_fields import describe_edit
from kvdash.accounts.models import Activity
from kvdash.accounts.roles import Caller
from kvdash.accounts.submissions import note_change
from kvdash.web.validation import pop_replaced


def record(caller: Caller, action: str, subject: Model, detail: str = "") -> None:
    """Logs a change, as in `record(caller, "stopped", deployment)`, inside its transaction.

    Where `save_valid` has just edited the subject, the fields that it changed take the place of
    `detail`.
    """
    if before := pop_replaced(subject):
        detail = describe_edit(before, subject)
    elif action in ("deleted", "removed"):
        subject.refresh_from_db(fields=["id"])  # Of two requests that delete one row, the second is not found.
    Activity.objects.create(
        actor=caller.name,
        action=action,
        kind=str(subject._meta.verbose_name),
        subject=str(subject),
        detail=detail,
        form_digest=note_change(),
    )
