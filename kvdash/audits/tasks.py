"""The database says what is due, so a task that is lost or doubled does no harm."""

from django.utils import timezone

from kvdash.audits.services import (
    alerts,
    deliveries,
    findings,
    notifications,
    runs,
    scheduling,
    silences,
)
from kvdash.celery import app


@app.task
def schedule_runs() -> None:
    scheduling.schedule_runs(timezone.now())


@app.task
def perform_run(run_id: int) -> None:
    runs.perform(run_id, timezone.now())


@app.task
def evaluate_alerts() -> None:
    alerts.evaluate(timezone.now())
    silences.end_silences(timezone.now())
    notifications.notify_after_waiting(timezone.now())


@app.task
def deliver() -> None:
    deliveries.deliver_due(timezone.now())


@app.task
def forget_old_findings() -> None:
    findings.forget_old(timezone.now())
