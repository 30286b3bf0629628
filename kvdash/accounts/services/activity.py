from django.db.models import Model

from kvdash.accounts.models import Activity
from kvdash.accounts.roles import Caller


def record(caller: Caller, action: str, subject: Model, detail: str = "") -> None:
    """Logs a change, such as `record(caller, "stopped", deployment)`. Call it in the change's own transaction."""
    kind = str(subject._meta.verbose_name)
    Activity.objects.create(actor=caller.name, action=action, kind=kind, subject=str(subject), detail=detail)
