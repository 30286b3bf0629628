import pytest

from kvdash_inference.capacity.source import read_path
from kvdash_inference.engines.kvdash.fit import fit
from kvdash_inference.hardware.catalogue import find_gpu
from kvdash_inference.hardware.units import GIB
from support.architectures import FAMILIES
from support.checkpoints import Tiny, random_prompts, tiny
from support.engines import assert_as_transformers, complete, settings_for, started, token_ids

LAYER_BYTES = 4 * 64 * (64 + 32 + 32 + 64 + 3 * 96)


def predicted_and_measured(model, backend, **settings):
    """The check is for a GPU and has never seen the engine."""
    predicted = fit(read_path(model.folder).shape, settings_for(model.config, **settings), find_gpu("H100-80GB"))
    with started(model, backend, **settings) as engine:
        return predicted, engine.runner.check


@pytest.mark.parametrize("family", FAMILIES)
def test_streamed_layers_give_transformers_tokens(family):
    with started(tiny(family), cpu_offload_gb=1) as engine:
        assert engine.runner.check.host_weights_bytes > 0
        assert_as_transformers(tiny(family), complete(engine, random_prompts(50, 4)))


@pytest.mark.parametrize(("allowed_layers", "moved_layers"), [(2, 0), (3.1, 3), (4.9, 4), (100, 7)])
def test_offload_frees_the_layers_that_its_allowance_holds_less_two_buffers(allowed_layers, moved_layers):
    model = Tiny(FAMILIES["llama"] | {"num_hidden_layers": 7})
    with started(model) as resident, started(model, cpu_offload_gb=allowed_layers * LAYER_BYTES / GIB) as streamed:
        before, after = resident.runner.check, streamed.runner.check
        assert_as_transformers(model, complete(streamed, random_prompts(20), 4))
    assert after.host_weights_bytes == moved_layers * LAYER_BYTES
    assert before.weights_bytes - after.weights_bytes == max(0, moved_layers - 2) * LAYER_BYTES


@pytest.mark.parametrize("quantization", [None, "int8"])
@pytest.mark.parametrize("family", FAMILIES)
def test_the_freed_bytes_are_the_checks(family, quantization):
    """On the back end that keeps matrices as a GPU does. The CPU's pads a small matrix to whole panels."""
    settings = {"dtype": "bfloat16", "quantization": quantization}
    before = predicted_and_measured(tiny(family), "reference", **settings)
    after = predicted_and_measured(tiny(family), "reference", cpu_offload_gb=1, **settings)
    predicted, measured = (old.weights_bytes - new.weights_bytes for old, new in zip(before, after, strict=True))
    # The few scales of a tiny int8 matrix are padded to a cache line in the staging buffers.
    assert 0 < measured == pytest.approx(predicted, abs=128 if quantization else 0)


def test_int8_layers_stream_with_their_scales():
    outputs = []
    for cpu_offload_gb in (0, 1):
        with started(tiny("llama"), quantization="int8", cpu_offload_gb=cpu_offload_gb) as engine:
            outputs += map(token_ids, complete(engine, random_prompts(20)))
    assert outputs[0] == outputs[1]
