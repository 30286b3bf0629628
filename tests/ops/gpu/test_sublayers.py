import pytest
import torch

from kvdash_kernels import ops
from support.gpu import DEVICE, IS_INTERPRETED
from support.operations import MIXED_STEPS, SUBLAYERS, VOCABULARY, Bench

STEPS = ((5, 0, 1), (1, 14, 0), (1, 1, 0)) if IS_INTERPRETED else MIXED_STEPS
WINDOW = "sliding attention with a soft cap"


def assert_equals_reference(logits, **options):
    ours, reference = logits(Bench("gpu", device=DEVICE, **options)), logits(Bench("reference", **options))
    torch.testing.assert_close(ours, reference, atol=1e-4, rtol=0)


@pytest.mark.parametrize("sublayer", SUBLAYERS)
def test_float32_equals_the_reference(sublayer):
    assert_equals_reference(lambda bench: bench.logits(sublayer, STEPS))


@pytest.mark.parametrize(("sublayer", "block_size"), [(WINDOW, 1), (WINDOW, 6), ("latent attention", 24)])
def test_any_block_size_works(sublayer, block_size):
    assert_equals_reference(lambda bench: bench.logits(sublayer, ((27,), (1,))), block_size=block_size)


@pytest.mark.parametrize("window_tokens", [None, 5, 140])
def test_a_context_that_is_cut_into_parts_equals_the_reference(window_tokens):
    def logits(bench):
        layer = bench.attention(1, 1, 8, window_tokens=window_tokens)
        return bench.play(bench.model(layer, ops.Add()), ((260, 3), (1, 1)))

    assert_equals_reference(logits)


def test_an_expert_may_get_more_tokens_than_a_tile_holds():
    assert_equals_reference(lambda bench: bench.play(bench.model(bench.experts(2, 2), ops.Add()), ((70,),)))


def test_post_norms_scales_calls_and_caps_equal_the_reference():
    def logits(bench):
        table = bench.linear(VOCABULARY - 30, bench.hidden)
        double = ops.Callback(lambda hidden, update: update.mul_(2), capturable=True)
        model = [
            ops.Embed(table, first_token=20),
            ops.Callback(lambda hidden, update: hidden.add_(0.1), capturable=True),
            *(bench.mlp(), ops.Add(bench.norm(), 0.5), bench.mlp(), double, ops.Add(scale=0.3)),
            ops.Logits(bench.norm(), table, scale=2.0, soft_cap=3.0),
        ]
        return bench.play(model, STEPS)

    assert_equals_reference(logits)


@pytest.mark.parametrize("builder", ["attention", "mamba2", "delta_net"])
def test_the_rows_that_pad_a_decode_step_leave_the_pool_alone(builder):
    """Three requests run in the graph for four, whose last row still has the table of the step before."""

    def logits(bench):
        sizes = {"attention": (2, 1, 8), "mamba2": (1, 8, 1), "delta_net": (1, 8, 1)}[builder]
        layer = getattr(bench, builder)(*sizes)
        return bench.play(bench.model(layer, ops.Add()), ((2, 1, 1, 3), (1, 1, 1, 0), (0, 0, 0, 1)))

    assert_equals_reference(logits)
