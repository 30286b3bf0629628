"""The whole engine on a random 8B model: its budget, a decode step, offloading, and a full pool."""

import statistics
import time
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import torch

from benchmarks.gpu.device import DEVICE, IS_TOY, show
from benchmarks.gpu.workload import CONFIG, NEW_TOKENS, REQUESTS, TOY_SETTINGS, fresh_prompts
from kvdash_inference.cache.tiers import Copies
from kvdash_inference.capacity.families import shape_from_config
from kvdash_inference.capacity.settings import parse_settings
from kvdash_inference.engine.devices import open_device
from kvdash_inference.engine.engine import Engine
from kvdash_inference.engine.generation import Generation
from kvdash_inference.engine.runner import Runner
from kvdash_inference.engine.sampling import SamplingParams
from kvdash_inference.engines.kvdash.fit import fit
from kvdash_inference.hardware.units import GIB, MIB
from kvdash_inference.scheduling.step import Step

_OWN_SETTINGS = {"max_model_len": 8192, "kv_offloading_size": 4}
_TOY_SETTINGS = TOY_SETTINGS | {"kv_offloading_size": 0.001}
SETTINGS = parse_settings(_TOY_SETTINGS if IS_TOY else _OWN_SETTINGS)
# Four times what 256 decoding requests fill in a step.
OFFLOADED_BLOCKS = 2 if IS_TOY else 64


def budget(runner: Runner) -> None:
    card = replace(open_device(DEVICE.type, 0)[1], free_bytes=None)
    estimated, profiled = fit(shape_from_config(CONFIG), SETTINGS, card), runner.check
    show("Cache budget, estimated", estimated.kv_available_bytes / MIB, "MiB")
    show("Cache budget, profiled", profiled.kv_available_bytes / MIB, "MiB")
    error = abs(estimated.kv_available_bytes / profiled.kv_available_bytes - 1)
    show("  the estimate is off by", 100 * error, "%", at_most=1)
    for part in ("weights_bytes", "activation_bytes", "overhead_bytes"):
        more_bytes = getattr(profiled.memory, part) - getattr(estimated.memory, part)
        show(f"  {part}, profiled less estimated", more_bytes / MIB, "MiB")


def decode_step_s(engine: Engine, offloaded_blocks: int) -> float:
    """Each step also sends so many scattered blocks to the host tier, which is empty."""
    runner, random = engine.runner, np.random.default_rng(0)
    generations = [Generation(prompt, SamplingParams(NEW_TOKENS)) for prompt in fresh_prompts()]
    engine.add(*generations)
    while not generations[-1].tokens:
        engine.step()
    execute, times_s = runner.execute, []

    def execute_and_offload(step: Step) -> None:
        blocks = random.choice(min(runner.num_blocks, runner.host_blocks), (2, offloaded_blocks), replace=False)
        execute(replace(step, copies=Copies(stores=list(zip(*blocks.tolist(), strict=True)))))

    with patch.object(runner, "execute", execute_and_offload):
        while engine.has_work:
            started_s = time.perf_counter()
            engine.step()
            times_s.append(time.perf_counter() - started_s)
    return statistics.median(times_s)


def offloading(engine: Engine) -> None:
    alone_s, beside_s = decode_step_s(engine, 0), decode_step_s(engine, OFFLOADED_BLOCKS)
    show(f"A decode step of {REQUESTS} requests", 1000 * alone_s, "ms")
    slowdown = 100 * (beside_s / alone_s - 1)
    show(f"  slowed by offloading {OFFLOADED_BLOCKS} blocks in it", slowdown, "%", at_most=5)


def full_load(engine: Engine) -> None:
    """Sampled requests that need more than the whole pool. Running out of memory raises."""
    check, fullest = engine.runner.check, 0.0
    prompts = fresh_prompts(min(check.kv_tokens * 9 // 8 // REQUESTS, check.max_model_len - NEW_TOKENS))
    new_tokens = check.max_model_len - len(prompts[0])
    params = SamplingParams(new_tokens, temperature=1.0, top_p=0.9, top_k=50, logprobs=1, seed=0)
    engine.add(*(Generation(prompt, params) for prompt in prompts))
    while engine.scheduler.has_work and not (occupancy := engine.scheduler.occupancy()).preemptions:
        fullest = max(fullest, occupancy.active_blocks / occupancy.total_blocks)
        engine.step()
    show("At full load without running out of memory: blocks in use", 100 * fullest, "%")
    if not IS_TOY:
        free_bytes, total_bytes = torch.cuda.mem_get_info()
        allowed_gib = engine.runner.settings.gpu_memory_utilization * total_bytes / GIB
        show("  device memory in use", (total_bytes - free_bytes) / GIB, "GiB")
        show("  what gpu_memory_utilization allows", allowed_gib, "GiB")


def main() -> None:
    started_s = time.perf_counter()
    with Runner.start(CONFIG, SETTINGS, DEVICE.type, backend="gpu") as runner:
        show("Start, with random weights", time.perf_counter() - started_s, "s")
        budget(runner)
        engine = Engine(runner)
        offloading(engine)
        full_load(engine)


if __name__ == "__main__":
    main()
