import time
from dataclasses import asdict

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from kvdash.fleet.history.charts import chart
from kvdash.fleet.history.counters import increase
from kvdash.fleet.history.queries import summaries
from kvdash.fleet.history.services.rollup import roll_up
from kvdash.fleet.history.services.sampling import take_samples
from kvdash.fleet.history.tiers import DAY_S, HOUR_S
from kvdash.fleet.models import Sample, Series, WatchedServer
from kvdash.fleet.workloads import WorkloadKey
from kvdash_inference.metrics.reading import Reading
from support.audited import serving

START_S = 1_800_000_000


@pytest.fixture
def server(db):
    return WatchedServer.objects.create(name="production", url="http://gpu-1:8000")


def reading(preemptions=0, usage=0.5, **fields):
    return Reading(usage, running=2, waiting=0, counters={"preemptions": preemptions}, **fields)


def report(at_s, *readings):
    WatchedServer.objects.update(scraped_at=timezone.now(), engines=[asdict(one) for one in readings])
    take_samples(at_s)


def rises(*rounds):
    """What each round of readings adds, and the restarts among them."""
    previous, added, restarts = {}, [], 0
    for index, readings in enumerate(rounds):
        risen = increase(previous, index and START_S + index - 1, readings, START_S + index)
        previous, restarts = risen.latest, restarts + risen.restarts
        added.append(risen.by["preemptions"])
    return added, restarts


def test_a_counter_that_resets_counts_from_zero_again():
    assert rises([reading(100)], [reading(103)], [reading(2)], [reading(3)]) == ([0, 3, 2, 1], 1)


def test_a_restart_is_seen_even_if_the_counter_has_passed_its_old_value():
    assert rises([reading(5, started_s=1)], [reading(9, started_s=START_S + 0.5)]) == ([0, 9], 1)


def test_servers_that_a_load_balancer_shows_by_turns_are_told_apart():
    turns = [[reading(count, started_s=start)] for count, start in ((100, 1), (7, 2), (101, 1), (9, 2))]
    assert rises(*turns) == ([0, 0, 1, 2], 0)


def test_a_step_is_sampled_once(server):
    for at_s, count in ((0, 0), (5, 4), (6, 6), (10, 6)):
        report(START_S + at_s, reading(count))
    assert list(Sample.objects.order_by("start_s").values_list("preemptions", flat=True)) == [0, 4, 2]
    assert Series.objects.get().totals == {"preemptions": 6}


def test_a_silence_is_a_gap_and_what_happened_in_it_is_no_burst(server):
    report(START_S, reading(0))
    WatchedServer.objects.update(problem="down")
    take_samples(START_S + 5)
    WatchedServer.objects.update(problem="")
    report(START_S + 200, reading(50))
    drawn = chart(WorkloadKey("server", server.pk), "5m", START_S + 200)
    assert (drawn.columns["time_s"], drawn.marks) == ([START_S, START_S + 200], [])
    assert Series.objects.get().totals == {"preemptions": 50}


def test_bursts_and_restarts_are_marked(server):
    for step, count in enumerate((0, 3, 9, 9, 10, 0)):
        report(START_S + 5 * step, reading(count))
    marks = chart(WorkloadKey("server", server.pk), "5m", START_S + 30).marks
    assert [(mark.time_s - START_S, mark.kind) for mark in marks] == [(5, "preempting"), (25, "restarted")]
    assert marks[0].message.startswith("9 requests")


def test_a_roll_up_keeps_means_peaks_and_sums(server):
    for step in range(13):
        report(START_S + 5 * step, reading(step, usage=0.1), reading(0, usage=0.1 if step < 12 else 0.9, engine="1"))
        roll_up(START_S + 5 * step)
    hour = Sample.objects.get(step_s=HOUR_S)
    assert (hour.readings, hour.preemptions, hour.peak_usage, hour.prompt_tokens) == (13, 12, 0.9, None)
    assert hour.usage == pytest.approx((12 * 0.1 + 0.5) / 13)
    assert summaries(7 * DAY_S, START_S + 65)["server", server.pk].observed_s == 65


def test_nothing_expires_before_it_is_rolled_up(server):
    for step in range(3):
        report(START_S + 5 * step, reading(step))
    for _ in range(2):
        roll_up(START_S + 30 * DAY_S)
    assert list(Sample.objects.values_list("step_s", "readings", "preemptions")) == [(HOUR_S, 3, 2)]


def test_a_clock_that_jumps_ahead_and_back_neither_pauses_nor_expires_history(server):
    far_s = START_S + 400 * DAY_S
    for count, at_s in enumerate((START_S - 10 * DAY_S, START_S, far_s, far_s + 5)):
        report(at_s, reading(100 * count))
        roll_up(at_s)
    for step in range(2):
        report(START_S + HOUR_S + 5 * step, reading(300 + step))
        roll_up(START_S + HOUR_S + 5 * step)
    now_s, key = START_S + HOUR_S + 5, WorkloadKey("server", server.pk)
    assert summaries(60, now_s)[key].preemptions == 1
    hours = chart(key, "30d", now_s).columns["time_s"]
    assert hours == [START_S - 10 * DAY_S, START_S, START_S + HOUR_S]


def test_the_sampler_locks_only_the_series_that_it_samples(server):
    stopped = Series.objects.create(server=WatchedServer.objects.create(name="down"))
    WatchedServer.objects.filter(name="down").update(problem="It is down.")
    with CaptureQueriesContext(connection) as queries:
        report(START_S, reading())
    [locking] = (query["sql"] for query in queries if '"sampled_s" <' in query["sql"])
    assert f"IN ({Series.objects.exclude(pk=stopped.pk).get().pk})" in locking


def test_the_database_stops_growing(server):
    counts = []
    for day in range(0, 200, 5):
        report(START_S + day * DAY_S, reading())
        roll_up(START_S + day * DAY_S)
        counts.append(Sample.objects.count())
    assert counts[10] < counts[20] == counts[-1]


def test_events_are_kept_as_long_as_the_charts_reach(db):
    events = serving().events
    roll_up(time.time() + 89 * DAY_S)
    assert events.exists()
    roll_up(time.time() + 91 * DAY_S)
    assert not events.exists()


def test_the_api_gives_each_range_at_its_step(server, viewer_api):
    report(time.time(), reading())
    roll_up(time.time())
    for name, step_s in (("5m", 5), ("24h", 60), ("90d", 3600)):
        history = viewer_api.get(f"/api/v1/watched-servers/{server.pk}/history?range={name}").json()
        assert (history["step_s"], history["columns"]["usage"], history["columns"]["hit_rate"]) == (
            step_s,
            [0.5],
            [None],
        )
    assert viewer_api.get(f"/api/v1/watched-servers/{server.pk}/history?range=1y").status_code == 422


def test_sampling_takes_a_fixed_number_of_queries(db, django_assert_max_num_queries):
    WatchedServer.objects.bulk_create(WatchedServer(name=str(number), url="http://gpu-1") for number in range(50))
    with django_assert_max_num_queries(13):  # SQLite takes 999 values at a time
        report(START_S, reading())
    assert Sample.objects.count() == 50
