from kvdash.celery import app
from kvdash.fleet.services import checks
from kvdash.fleet.worker.wakeup import wakeup


@app.task
def reconcile_host() -> None:
    """It carries no order.

    The database says what should be, so a task that is lost or doubled does no harm.
    """
    wakeup.set()


@app.task
def delete_old_checks() -> None:
    checks.delete_old_checks()
