"""Celery beat.

Its periods are fixed and audits keep their own schedules in the database, so it stores nothing.
"""

from typing import Any

from celery.beat import ScheduleEntry, Scheduler, Service
from kombu import Producer

from kvdash.celery import SHARED_QUEUE, app

MOST_QUEUED_TASKS = 1000


class BoundedScheduler(Scheduler):
    """Only a worker drops an expired task, so with no worker the queue would grow for ever."""

    def tick(self, *arguments: Any, **options: Any) -> float:
        """After the clock is set back, every entry would otherwise wait until it had caught up."""
        now = self.app.now()
        if any(entry.last_run_at > now for entry in self.schedule.values()):
            for entry in self.schedule.values():
                entry.last_run_at = min(entry.last_run_at, now)
            self.populate_heap()
        return super().tick(*arguments, **options)

    def apply_async(self, entry: ScheduleEntry, producer: Producer, **options: Any) -> Any:
        if producer.channel.queue_declare(SHARED_QUEUE).message_count >= MOST_QUEUED_TASKS:
            return None
        return super().apply_async(entry, producer, **options)


def run_beat() -> None:
    Service(app, scheduler_cls=BoundedScheduler).start()
