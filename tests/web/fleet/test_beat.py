from datetime import timedelta

import redis
from celery import Celery

from kvdash.celery import SHARED_QUEUE, every
from kvdash.fleet.worker import beat
from support.services import redis_server


def test_with_no_worker_the_queue_stops_growing(monkeypatch):
    monkeypatch.setattr(beat, "MOST_QUEUED_TASKS", 3)
    with redis_server() as url, Celery(broker=url, set_as_current=False, fixups=[]) as app:
        app.conf.update(task_default_queue=SHARED_QUEUE, beat_schedule={"tick": every(5, "tick")})
        scheduler = beat.BoundedScheduler(app)

        for _ in range(5):
            scheduler.apply_entry(scheduler.schedule["tick"], scheduler.producer)

        assert redis.Redis.from_url(url).llen(SHARED_QUEUE) == 3


def test_a_clock_that_is_set_back_pauses_no_task(monkeypatch):
    with Celery(broker="memory://", set_as_current=False, fixups=[]) as app:
        clock, sent = [app.now() + timedelta(days=400)], []
        monkeypatch.setattr(app, "now", lambda: clock[0])
        app.conf.update(beat_schedule={name: every(5, name) for name in "ab"}, result_expires=None)
        scheduler = beat.BoundedScheduler(app)
        monkeypatch.setattr(scheduler, "apply_entry", lambda entry, producer: sent.append(entry.task))
        scheduler.tick()

        for step in (timedelta(days=-400), timedelta(seconds=6), timedelta()):
            clock[0] += step
            scheduler.tick()

        assert sorted(sent) == ["a", "b"]
