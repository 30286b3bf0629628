"""With a step in flight, the engine gives the tokens that it gives one step at a time."""

import random

import pytest

from kvdash_inference.engine.generation import Generation
from kvdash_inference.engine.sampling import SamplingParams
from support.architectures import FAMILIES
from support.engines import finish, greedy, started, token_ids
from support.traffic import assert_as_alone, run_traffic


def test_a_step_is_started_before_the_last_one_is_read(monkeypatch):
    calls = []
    with started(FAMILIES["llama"]) as engine:
        for name in ("execute", "sample", "collect"):
            method = getattr(engine.runner, name)
            monkeypatch.setattr(engine.runner, name, lambda *given, m=method: calls.append(m.__name__) or m(*given))
        engine.generate([[1, 2]], SamplingParams(3))

    assert " ".join(calls) == "execute sample execute collect sample execute collect sample collect"


@pytest.mark.parametrize("family", ["llama", "gemma3_text", "nemotron_h"])
@pytest.mark.parametrize("host_gib", [0, 0.001])
def test_stops_aborts_penalties_and_masks_in_a_crowded_pool(family, host_gib):
    with started(FAMILIES[family], pool_tokens=80, block_size=4, kv_offloading_size=host_gib) as engine:
        generations = run_traffic(engine, random.Random(0))
        occupancy = engine.scheduler.occupancy()

    assert min(occupancy.preemptions, occupancy.cached_tokens) > 0 == occupancy.active_blocks
    assert_as_alone(FAMILIES[family], generations, block_size=4)


def test_a_last_token_in_flight_arrives_although_every_other_request_is_aborted():
    with started(FAMILIES["llama"], requests=2) as engine:
        short, long = greedy([1, 2], 1), greedy([3, 4], 9)
        engine.add(short, long)
        assert engine.step() == []
        engine.abort(long)
        finish(engine)

    assert (len(short.tokens), long.tokens) == (1, [])


def test_no_token_follows_a_stop_although_its_step_had_started():
    with started(FAMILIES["llama"]) as engine:
        [[first]] = engine.generate([[1, 2]], SamplingParams(1))
        engine.add(generation := Generation([1, 2], SamplingParams(9, stop_token_ids=frozenset({first}))))
        finish(engine)

    assert (token_ids(generation), engine.outputs.generated_tokens) == ([first], 2)
