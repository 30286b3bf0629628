"""The scheduler. Its periods are fixed and audits keep their own schedules in the database, so it stores nothing."""

from typing import Any

from celery.beat import ScheduleEntry, Scheduler, Service
from kombu import Producer

from kvdash.celery import SHARED_QUEUE, app

MOST_QUEUED_TASKS = 1000


class BoundedScheduler(Scheduler):
    """An expired task is dropped only by the worker that takes it, so with none the queue would grow for ever."""

    def apply_async(self, entry: ScheduleEntry, producer: Producer, **options: Any) -> Any:
        if producer.channel.queue_declare(SHARED_QUEUE).message_count >= MOST_QUEUED_TASKS:
            return None
        return super().apply_async(entry, producer, **options)


def run_beat() -> None:
    Service(app, scheduler_cls=BoundedScheduler).start()
