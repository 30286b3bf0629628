import csv
from collections import OrderedDict

import pytest

from kvdash_inference.capacity.settings import parse_settings
from kvdash_inference.hardware.units import GIB, MIB
from kvdash_inference.replay.curve import Curve, Point, hit_rate_curve
from kvdash_inference.replay.request import ReplayRequest
from kvdash_inference.replay.run import replay
from kvdash_inference.replay.setup import set_up
from support.shapes import TINY
from support.traces import chat_rows, replayed, row, trace_of

ONE_AT_A_TIME = {"max_num_seqs": 1}


def plain_lru_hit_rate(rows, capacity):
    cache, hits = OrderedDict(), 0
    for ids in (each["hash_ids"] for each in rows):
        hits += next((depth for depth, block in enumerate(ids) if block not in cache), len(ids))
        for block in reversed(ids):
            cache[block] = cache.pop(block, None)
        while len(cache) > capacity:
            cache.popitem(last=False)
    return hits / sum(len(each["hash_ids"]) for each in rows)


@pytest.mark.parametrize("name", ["conversation_trace.jsonl", "synthetic_trace_first3000.jsonl"])
def test_a_serial_replay_gives_the_reference_hit_rates(shared_data, name):
    trace = trace_of((shared_data / "traces" / name).read_bytes())
    table = csv.DictReader((shared_data / "traces" / "lru_reference.csv").read_text().splitlines())
    expected = {each["capacity_blocks"]: float(each["hit_rate"]) for each in table if each["trace"] == name}

    for capacity, hit_rate in expected.items():
        request = ReplayRequest(device_blocks=int(capacity.replace("unlimited", "1000000")), serial=True)
        assert replay(trace, request, set_up(request, trace, None)).hit_rate == pytest.approx(hit_rate, abs=1e-6)
    assert len(expected) == 7


@pytest.mark.parametrize("capacity", [1, 5, 17, 40, 90, 1000])
def test_a_serial_replay_is_a_plain_lru_cache_even_where_requests_overflow_it(capacity):
    rows = chat_rows()

    assert replayed(rows, device_blocks=capacity, serial=True).hit_rate == plain_lru_hit_rate(rows, capacity)


def test_the_two_tiers_of_a_serial_replay_add_up():
    rows = chat_rows()
    report = replayed(rows, device_blocks=20, host_blocks=50, serial=True)

    assert (report.device_hit_rate, report.hit_rate) == (plain_lru_hit_rate(rows, 20), plain_lru_hit_rate(rows, 70))
    assert report.host_hit_rate == pytest.approx(report.hit_rate - report.device_hit_rate)


def test_the_curve_is_what_the_real_cache_gives_at_each_size():
    rows = chat_rows(requests=200, block_size=16, longest_answer=3)
    points = replayed(rows, device_blocks=20, settings=ONE_AT_A_TIME).curve.points[::3]
    assert points[-1].hit_rate > points[0].hit_rate + 0.2

    for point in points:
        # A running request also holds its unfinished block, which the curve leaves out.
        alone = replayed(rows, device_blocks=21 + point.host_blocks, settings=ONE_AT_A_TIME)
        below = replayed(rows, device_blocks=20 + point.host_blocks, settings=ONE_AT_A_TIME)
        tiered = replayed(rows, device_blocks=20, host_blocks=point.host_blocks, settings=ONE_AT_A_TIME)
        assert below.hit_rate - 1e-9 <= point.hit_rate <= alone.hit_rate + 1e-9
        assert tiered.hit_rate == pytest.approx(point.hit_rate, abs=0.05)


def test_the_knee_is_where_the_gain_flattens():
    def hit_rate(blocks):
        return 0.1 + 0.3 * min(1, blocks / 512) + 0.1 * min(1, blocks / 2048) + 0.001 * min(1, blocks / 30_000)

    curve = hit_rate_curve(hit_rate, 30_000, block_bytes=GIB)

    assert (curve.knee.size, curve.enough.size, curve.points[-1].size) == ("512 GiB", "2 TiB", "32 TiB")
    assert "512 GiB lifts the hit rate from 10.0% to 42.5%, and 2 TiB to 50.0%" in curve.advice
    assert curve.advice.endswith("set kv_offloading_size to 512.")


def test_traffic_that_the_device_holds_is_told_to_buy_nothing():
    curve = replayed(chat_rows(), device_blocks=5000, serial=True).curve

    assert curve.knee is None
    assert curve.advice.startswith("A host tier buys almost nothing")


def test_a_model_gives_the_curve_in_bytes():
    rows = [row(time, ids) for time, ids in enumerate([[1, 2, 3, 4], [5, 6, 7, 8]] * 2)]
    settings = {"kv_cache_memory_bytes": 5 * 256 * 1024}

    report = replayed(rows, model=TINY, hardware={"gpu": "L4"}, settings=settings, serial=True)

    assert (report.device_blocks, report.block_bytes, report.hit_rate) == (4, 256 * 1024, 0)
    assert (report.curve.enough.host_bytes, report.curve.enough.hit_rate) == (MIB, 0.5)


@pytest.mark.parametrize(("size_bytes", "setting"), [(96 << 10, "96KiB"), (768 << 20, "768MiB"), (2 << 40, "2048")])
def test_the_advice_gives_the_knee_as_a_setting_that_can_be_typed(size_bytes, setting):
    knee = Point(1, size_bytes, 0.5)

    assert Curve((Point(0, 0, 0), knee), knee, knee).advice.endswith(f"kv_offloading_size to {setting}.")
    assert parse_settings({"kv_offloading_size": setting}).kv_offloading_size == pytest.approx(size_bytes / 2**30, 1e-3)
