from dataclasses import replace
from unittest.mock import Mock

import pytest
import torch

from kvdash_kernels import ops
from kvdash_kernels.gpu import batch, fused_attention, program
from kvdash_kernels.gpu.kernels import attention
from support.gpu import DEVICE, FP8, HALF, IS_INTERPRETED
from support.operations import MIXED_STEPS, PREFIX_HITS, SHARING_STEPS, SUBLAYERS, VOCABULARY, Bench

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


@pytest.mark.parametrize("builder", ["attention", "window", "latent"])
def test_requests_that_share_prefixes_equal_the_reference(builder, monkeypatch):
    def logits(bench):
        layers = [bench.latent_attention(heads=1)] if builder == "latent" else [bench.attention(2, 2, 8)]
        if builder == "window":
            layers = [bench.attention(1, 1, 8), ops.Add(), bench.attention(1, 1, 8, window_tokens=9)]
        return bench.play(bench.model(*layers, ops.Add()), SHARING_STEPS, PREFIX_HITS)

    if IS_INTERPRETED:  # Its time goes by the number of tiles.
        monkeypatch.setattr(attention, "_tile", lambda *_: attention._Tile(128, 128, 4, 1))
    assert_equals_reference(logits)


@pytest.mark.parametrize("builder", [Bench.mamba2, Bench.delta_net])
def test_a_prompt_of_several_tiles_carries_its_state_across_them_and_into_decodes(builder):
    steps = ((70, 1), (33, 2), (1, 1))
    assert_equals_reference(lambda bench: bench.play(bench.model(builder(bench, heads=2, dim=8), ops.Add()), steps))


def test_the_chunked_delta_rule_keeps_its_digits_on_one_repeated_token_that_never_decays():
    def logits(bench):
        layer = replace(bench.delta_net(heads=2, dim=8), decay=torch.zeros(2, device=bench.device))
        embed, head = bench.model()
        same_token = ops.Callback(lambda hidden, update: hidden.fill_(1))
        return bench.play([embed, same_token, layer, ops.Add(), head], ((64,),))

    assert_equals_reference(logits)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # Rows that are left to the fused kernel may hold anything.
@pytest.mark.parametrize("options", [{}, FP8], ids=["16 bits", "fp8"])
@pytest.mark.parametrize("sublayer", ["attention", "latent attention with low-rank queries"])
def test_long_chunks_in_a_fused_kernel_equal_the_paged_one(sublayer, options, monkeypatch):
    """Spans start inside blocks, and long chunks stand alone and beside short ones and decodes."""
    monkeypatch.setattr(fused_attention, "SPAN_TOKENS", 20)
    monkeypatch.setattr(batch, "LONG_CHUNK_TOKENS", 8)
    monkeypatch.setattr(batch, "LONG_CHUNK_SCORES", dict.fromkeys(batch.LONG_CHUNK_SCORES, 64))
    fused = Mock(wraps=fused_attention.flash_attention)

    def logits(kernel):
        monkeypatch.setattr(program, "choose_kernel", lambda *_: kernel)
        return Bench("gpu", HALF, device=DEVICE, **options).logits(sublayer, ((27, 0, 0), (18, 3, 1), (1, 9, 0)))

    torch.testing.assert_close(logits(fused), logits(None), atol=16 * torch.finfo(HALF).eps, rtol=0)
    assert [len(call.args[1]) for call in fused.call_args_list] == [27, 18, 20, 7, 9, 3]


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
