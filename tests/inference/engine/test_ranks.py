"""Tensor and pipeline parallelism, on real processes that talk through gloo."""

import json
import queue
import random
import subprocess
import sys
from dataclasses import replace

import psutil
import pytest

from kvdash_inference.capacity.budget import Measured
from kvdash_inference.capacity.families import shape_from_config
from kvdash_inference.capacity.parallel import Parallelism
from kvdash_inference.capacity.settings import Settings
from kvdash_inference.capacity.source import read_path
from kvdash_inference.engine import runner
from kvdash_inference.engine.engine import Engine
from kvdash_inference.engine.executor import MultiprocExecutor
from kvdash_inference.engine.failures import EngineFailed
from kvdash_inference.engine.launch import Launch
from kvdash_inference.engine.sizing import tightest_device, tightest_of_each_stage
from kvdash_inference.engines.kvdash.fit import fit
from kvdash_inference.errors import InputError
from kvdash_inference.hardware.catalogue import find_gpu
from kvdash_inference.hardware.device import Device
from kvdash_inference.hardware.units import GIB, MIB
from support.architectures import FAMILIES
from support.checkpoints import Tiny, random_prompts, tiny
from support.compressed import Compressed
from support.engines import (
    assert_as_transformers,
    complete,
    finish,
    free_drafts,
    greedy,
    settings_for,
    started,
    token_ids,
)
from support.server import wait_until
from support.traffic import assert_as_alone, run_traffic

TWO_BY_TWO = {"tensor_parallel_size": 2, "pipeline_parallel_size": 2}
UNEVEN = {
    "one KV head, biases and a tied table": FAMILIES["llama"]
    | {"num_key_value_heads": 1, "attention_bias": True, "mlp_bias": True, "tie_word_embeddings": True},
    "a stage without attention": FAMILIES["nemotron_h"] | {"hybrid_override_pattern": "M-ME**", "use_bias": True},
    "a stage without cache": FAMILIES["nemotron_h"] | {"hybrid_override_pattern": "M*M-E-"},
    "a stage of windows alone": FAMILIES["gemma3_text"] | {"num_hidden_layers": 7, "sliding_window_pattern": 6},
}


def rank_processes(parent=None):
    children = (parent or psutil.Process()).children()
    return sorted((child for child in children if "rank_main" in " ".join(child.cmdline())), key=lambda p: p.pid)


def have_ended(processes):
    try:
        return all(not process.is_running() or process.status() == psutil.STATUS_ZOMBIE for process in processes)
    except psutil.NoSuchProcess:
        return False


class TestTwoByTwo:
    @pytest.fixture(scope="class", autouse=True)
    @staticmethod
    def lasting_ranks():
        """Starting four processes takes far longer than a test, so each engine here loads into the same four."""
        ranks = MultiprocExecutor("cpu", Parallelism(2, 2), lambda *_: None, print)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(runner, "MultiprocExecutor", lambda *_: ranks)
            patch.setattr(ranks, "close", lambda: None)
            yield
        ranks.close()

    @pytest.mark.parametrize("name", [*FAMILIES, *UNEVEN])
    def test_the_tokens_are_transformers_also_through_the_host_tier(self, name):
        model = Tiny(UNEVEN[name]) if name in UNEVEN else tiny(name)
        with started(model, pool_tokens=64, kv_offloading_size=0.02, **TWO_BY_TWO) as engine:
            prompts = random_prompts(45, 40, 3)
            generations = complete(engine, prompts, 6) + complete(engine, prompts[:1], 2)
            assert engine.scheduler.occupancy().host_used_blocks > 0
        assert_as_transformers(model, generations)

    @pytest.mark.parametrize("source", ["folder", "config"])
    def test_deepseek_v2_gives_the_tokens_of_one_process(self, source):
        model = tiny("deepseek_v2") if source == "folder" else FAMILIES["deepseek_v2"]
        outputs = []
        for sizes in (TWO_BY_TWO, {}):
            with started(model, **sizes) as engine:
                outputs.append(list(map(token_ids, complete(engine, random_prompts(50, 7)))))
        assert outputs[0] == outputs[1]

    def test_draws_penalties_masks_and_drafts_work_across_ranks(self, monkeypatch):
        free_drafts(monkeypatch)
        with started(FAMILIES["llama"], pool_tokens=80, spec_method="ngram", **TWO_BY_TWO) as engine:
            generations = run_traffic(engine, random.Random(0), count=12)
        assert engine.outputs.accepted_draft_tokens > 0
        assert_as_alone(FAMILIES["llama"], generations, **TWO_BY_TWO)

    @pytest.mark.parametrize(
        ("family", "scheme"), [("llama", "W4A16 act-order"), ("qwen3_moe", "W4A16"), ("qwen3_next", "FP8 by block")]
    )
    def test_quantised_shares_give_transformers_tokens_in_the_planned_bytes(self, family, scheme):
        model = Compressed(family, scheme, ignore="embed")
        planned = fit(read_path(model.folder).shape, settings_for(model.config, **TWO_BY_TWO), find_gpu("H100-80GB"))
        with started(model, "reference", **TWO_BY_TWO) as engine:
            assert_as_transformers(model, complete(engine, random_prompts(20, 3), 3))
        assert engine.runner.check.weights_bytes == planned.weights_bytes

    def test_each_rank_offloads_its_own_share_of_the_weights(self):
        model = Tiny(FAMILIES["llama"] | {"num_hidden_layers": 8})
        with started(model, cpu_offload_gb=1, **TWO_BY_TWO) as engine:
            assert engine.runner.check.host_weights_bytes > 0
            assert_as_transformers(model, complete(engine, random_prompts(40), 4))


def test_a_rank_that_dies_in_a_step_is_named_and_takes_the_others_with_it():
    config, reasons = FAMILIES["llama"], queue.SimpleQueue()
    with runner.Runner.start(config, settings_for(config, tensor_parallel_size=2), on_failure=reasons.put) as running:
        engine, processes = Engine(running), rank_processes()
        engine.add(greedy([1, 2, 3], 400))
        engine.step()
        processes[1].kill()
        with pytest.raises(EngineFailed, match=r"Rank \d was ended by signal 9") as failure:
            finish(engine)
        wait_until(lambda: have_ended(processes))
    assert (reasons.get(timeout=60), reasons.empty()) == (str(failure.value), True)


@pytest.mark.parametrize("victim", ["rank", "front end"])
def test_an_idle_engine_leaves_no_process_behind_whichever_is_killed(victim, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    launch = Launch("tiny", "tiny", "cpu", {"pipeline_parallel_size": 2, "dtype": "float32"}, config=FAMILIES["llama"])
    command = [sys.executable, "-m", "kvdash_inference.engine"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        print(launch.to_json(), file=process.stdin, flush=True)
        events = (event for event in map(json.loads, process.stdout) if event["event"] not in ("progress", "occupancy"))
        assert next(events)["event"] == "ready"
        ranks = rank_processes(psutil.Process(process.pid))
        assert len(ranks) == 2
        (ranks[0] if victim == "rank" else process).kill()
        if victim == "rank":
            assert "was ended by signal 9" in next(events)["message"]
            assert process.wait(60) == 1
        wait_until(lambda: have_ended(ranks))


def test_a_rank_without_a_gpu_says_so_and_the_others_end(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(InputError, match=r"Rank \d has no GPU: CUDA sees 0, with CUDA_VISIBLE_DEVICES ''"):
        runner.Runner.start(FAMILIES["llama"], Settings(tensor_parallel_size=2), device="cuda")
    assert not rank_processes()


def test_heads_that_do_not_divide_are_refused_before_any_rank_starts():
    with pytest.raises(InputError, match="tensor_parallel_size 3 does not divide the model's 4 attention heads"):
        runner.Runner.start(FAMILIES["llama"], Settings(tensor_parallel_size=3))


@pytest.mark.parametrize("tight", range(4))
def test_the_pool_is_sized_by_the_tightest_rank(tight):
    shape, settings = shape_from_config(FAMILIES["llama"]), Settings(gpu_memory_utilization=1, **TWO_BY_TWO)
    card, found = Device("card", GIB, capability=(9, 0)), Measured(100 * MIB, 50 * MIB, 10 * MIB)

    def check(cards, findings):
        return fit(shape, settings, tightest_device(cards), measured=tightest_of_each_stage(findings, 2))

    def but_one(usual, **changes):
        return [replace(usual, **changes) if rank == tight else usual for rank in range(4)]

    assert check([card] * 4, but_one(found, overhead_bytes=74 * MIB)).kv_available_bytes == 800 * MIB
    assert check(but_one(card, free_bytes=460 * MIB), [found] * 4).kv_available_bytes == 300 * MIB
    assert check(but_one(card, capability=(7, 5)), [found] * 4).dtype == "float16"
