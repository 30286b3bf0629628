"""What a start grants, the running engine delivers."""

import pytest

from kvdash_inference.capacity.families import shape_from_config
from kvdash_inference.capacity.settings import Settings
from kvdash_inference.engine.failures import StartRefused
from kvdash_inference.engine.runner import Runner
from kvdash_inference.engines.kvdash.fit import fit
from kvdash_inference.errors import InputError
from kvdash_inference.hardware.cpu import cpu_device
from kvdash_inference.scheduling.scheduler import Overloaded
from support.architectures import FAMILIES
from support.checkpoints import random_prompts, tiny
from support.engines import assert_as_transformers, complete, finish, greedy, settings_for, started

every_family = pytest.mark.parametrize("family", FAMILIES)


@every_family
def test_the_longest_granted_request_completes_and_one_more_token_is_refused(family):
    with started(tiny(family), pool_tokens=144) as engine:
        longest = engine.runner.check.max_model_len
        # Where every layer has a window, a pool for one window holds any length.
        assert longest == (512 if family == "mistral" else 144)
        [prompt] = random_prompts(longest - 20)
        with pytest.raises(InputError, match=f"{longest} tokens, and the request needs {longest + 1}"):
            engine.add(greedy(prompt, 21))
        assert_as_transformers(tiny(family), complete(engine, [prompt], 20))
        assert engine.scheduler.occupancy().preemptions == 0


@every_family
def test_the_promised_number_of_full_length_requests_decode_together(family):
    with started(FAMILIES[family], pool_tokens=100, requests=3, max_model_len=100) as engine:
        assert engine.runner.check.max_concurrency == 3
        engine.add(*(greedy(prompt, 30) for prompt in random_prompts(70, 70, 70)))
        decoded_at_once = [len(set(engine.step())) for _ in iter(lambda: engine.has_work, False)]
        assert (max(decoded_at_once), engine.outputs.generated_tokens) == (3, 90)
        assert engine.scheduler.occupancy().preemptions == 0


@every_family
def test_overload_queues_then_refuses_and_starves_nobody(family):
    with started(FAMILIES[family], pool_tokens=64, requests=2, max_model_len=64) as engine:
        long = [greedy(prompt, 30) for prompt in random_prompts(*[34] * 6)]
        engine.add(*long)
        short = []
        with pytest.raises(Overloaded):
            while True:
                engine.add(generation := greedy([5, 6, 7], 1))
                short.append(generation)
        for _ in range(1000):
            if all(generation.is_finished for generation in long):
                break
            engine.step()
        assert all(generation.is_finished for generation in long)
        engine.abort(*short[20:])
        finish(engine)
        assert all(generation.is_finished for generation in short[:20])
        assert engine.scheduler.occupancy().active_blocks == 0


@every_family
def test_a_start_grants_what_the_check_predicted(family):
    settings = settings_for(FAMILIES[family], pool_tokens=200, dtype="bfloat16", kv_cache_dtype="fp8")
    predicted = fit(shape_from_config(FAMILIES[family]), settings, cpu_device())
    with Runner.start(FAMILIES[family], settings, backend="reference") as runner:
        granted = runner.check
    for figure in ("verdict", "max_model_len", "num_blocks", "kv_tokens", "max_concurrency"):
        assert getattr(granted, figure) == getattr(predicted, figure)
    # The engine keeps norms and biases as float32, which shows only in a model this small.
    assert granted.weights_bytes == pytest.approx(predicted.weights_bytes, rel=0.04)


def test_a_length_that_does_not_fit_is_refused_whatever_the_host_tier_and_clamped_with_weight_offload():
    config = FAMILIES["llama"]
    with pytest.raises(StartRefused) as refusal:
        Runner.start(config, settings_for(config, pool_tokens=96, max_model_len=400, kv_offloading_size=0.5))
    assert refusal.value.check.longest_model_len == 96
    with started(config, pool_tokens=96, max_model_len=10**9, cpu_offload_gb=1) as engine:
        check = engine.runner.check
    assert (check.verdict, check.asked_max_model_len, check.max_model_len) == ("clamped", 10**9, 96)


def test_a_host_tier_larger_than_the_host_is_refused_before_loading():
    stages = []
    with pytest.raises(InputError, match=r"kv_offloading_size asks for .* of host memory, but .* is left"):
        Runner.start(FAMILIES["llama"], Settings(kv_offloading_size=2**16), progress=lambda *told: stages.append(told))
    assert not stages
