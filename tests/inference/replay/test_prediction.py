"""A trace recorded from the running engine, replayed."""

import json
import random
import stat
from contextlib import closing

import pytest

from kvdash_inference.engine.engine import Engine
from kvdash_inference.engine.runner import Runner
from kvdash_inference.replay.recording import TraceRecorder
from kvdash_inference.scheduling.request import Request
from support.architectures import FAMILIES
from support.engines import greedy, settings_for, token_ids
from support.traces import replayed

CHATS, TURNS, AT_ONCE = 8, 4, 3


def hold_chats(engine):
    """Each turn quotes the chat so far, and a few chats are under way at any time."""
    rng, talking = random.Random(0), {}
    waiting = [(list(range(40)), TURNS)] * CHATS
    while waiting or talking:
        while waiting and len(talking) < AT_ONCE:
            history, turns = waiting.pop(rng.randrange(len(waiting)))
            generation = greedy(history + rng.choices(range(250), k=rng.randint(5, 30)), rng.randint(5, 20))
            talking[generation] = turns
            engine.add(generation)
        for generation in dict.fromkeys(engine.step()):
            if generation.is_finished and (turns := talking.pop(generation) - 1):
                waiting.append(([*generation.prompt, *token_ids(generation)], turns))


@pytest.mark.parametrize(("family", "host_gib"), [("llama", 0), ("gemma2", 0.00012), ("qwen3_next", 0.0002)])
def test_replay_predicts_the_hit_rate_of_the_running_engine(tmp_path, family, host_gib):
    path, config = tmp_path / "trace.jsonl", FAMILIES[family]
    settings = settings_for(config, pool_tokens=256, requests=2, kv_offloading_size=host_gib)
    with Runner.start(config, settings, backend="reference") as runner, closing(TraceRecorder(path, 16)) as recorder:
        engine = Engine(runner, recorder)
        hold_chats(engine)
    real = engine.scheduler.occupancy()

    report = replayed(path.read_bytes(), model=config, hardware={"gpu": "cpu"}, settings=settings.to_json())

    assert report.recorded_hit_rate == real.cached_tokens / real.prompt_tokens
    assert report.hit_rate == pytest.approx(report.recorded_hit_rate, abs=0.02)
    assert report.host_hit_rate == pytest.approx(real.host_cached_tokens / real.prompt_tokens, abs=0.02)
    assert 0.2 < report.hit_rate < report.curve.best_hit_rate - 0.05, "the cache must be too small to hide a mistake"


def recorded_ids(path, *salts):
    with closing(TraceRecorder(path, 4)) as recorder:
        for salt in salts:
            request = Request(range(8), 1, salt)
            request.computed = 8
            recorder.record(request, 0)
    return [frozenset(json.loads(line)["hash_ids"]) for line in path.read_text().splitlines()]


def test_a_recording_is_private_and_its_ids_match_only_within_one_run_and_one_user(tmp_path):
    path = tmp_path / "trace.jsonl"
    recorded_ids(path, b"ada", b"ada", b"ben")

    first, again, other_user, other_run = recorded_ids(path, b"ada")

    assert first == again
    assert len(first | other_user | other_run) == 6
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_a_recording_stops_at_the_size_that_replay_reads(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("kvdash_inference.replay.recording.MAX_TRACE_BYTES", 800)
    path = tmp_path / "trace.jsonl"

    assert len(recorded_ids(path, *[b"ada"] * 5)) == len(recorded_ids(path, b"ben")) == 2
    assert "Serving goes on without it" in caplog.text
