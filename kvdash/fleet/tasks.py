"""Neither task carries an order: the database says what should be, so one that is lost or doubled does no harm."""

from kvdash.celery import app
from kvdash.fleet.services import placing
from kvdash.fleet.worker.alarm import alarm


@app.task
def place_replicas() -> None:
    placing.place_replicas()


@app.task
def reconcile_host() -> None:
    alarm.set()
