"""No task carries an order: the database says what is due, so one that is lost or doubled does no harm."""

from datetime import timedelta

from django.utils import timezone

from kvdash.audits.models import Delivery, Finding
from kvdash.audits.services import alerts, deliveries, findings, runs
from kvdash.celery import app

KEPT = timedelta(days=90)


@app.task
def schedule_runs() -> None:
    runs.schedule_runs(timezone.now())


@app.task
def perform_run(run_id: int) -> None:
    runs.perform(run_id, timezone.now())


@app.task
def evaluate_alerts() -> None:
    alerts.evaluate(timezone.now())
    findings.end_silences(timezone.now())


@app.task
def deliver() -> None:
    deliveries.deliver_due(timezone.now())


@app.task
def forget_old_findings() -> None:
    Finding.objects.filter(resolved_at__lt=timezone.now() - KEPT, silenced_until=None).delete()
    Delivery.objects.filter(created_at__lt=timezone.now() - KEPT).delete()
