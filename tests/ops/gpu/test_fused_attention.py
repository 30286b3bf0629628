from functools import cache, partial
from unittest.mock import Mock

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from kvdash_kernels.gpu import fused_attention
from kvdash_kernels.gpu.fused_attention import HeadSizes, choose_kernel, cudnn_attention, flash_attention
from support.gpu import DEVICE, HALF, IS_INTERPRETED
from support.operations import SUBLAYERS, Bench


@pytest.mark.parametrize(
    ("sublayer", "dtype", "kernel"),
    [("latent attention", HALF, flash_attention), ("latent attention", torch.float32, None), ("attention", HALF, None)],
)
def test_only_mla_at_16_bits_leaves_the_paged_kernel_without_a_trial(sublayer, dtype, kernel):
    layer = SUBLAYERS[sublayer](Bench("gpu", dtype, device=DEVICE))
    assert choose_kernel(layer, dtype, torch.device(DEVICE), most_rows=512) is kernel


@pytest.fixture
def cudnn_shapes(monkeypatch):
    """The lengths that cuDNN is given. Without a GPU, the CPU's kernel answers in cuDNN's shapes."""
    shapes, real = [], fused_attention._CUDNN

    def cudnn(q, k, v, **options):
        shapes.append((q.shape[2], k.shape[2]))
        if not IS_INTERPRETED:
            return real(q, k, v, **options)
        like = real(*(x.to("meta") for x in (q, k, v)), **options)
        answer = fused_attention._CPU_FLASH(q, k, v, is_causal=options["is_causal"], scale=options["scale"])
        return [x.reshape(shaped.shape) for x, shaped in zip(answer, like[:2], strict=True)]

    monkeypatch.setattr(fused_attention, "_CUDNN", cudnn)
    monkeypatch.setattr(fused_attention, "_CUDNN_ROWS", 128)
    monkeypatch.setattr(fused_attention, "SPAN_TOKENS", 256)
    return shapes


@pytest.mark.parametrize(
    ("rows", "keys", "shapes"), [(100, 100, [(128, 128)]), (200, 256, [(256, 256)]), (128, 90, []), (130, 130, [])]
)
def test_cudnn_gets_only_the_shapes_of_its_trial_and_padding_changes_nothing(cudnn_shapes, rows, keys, shapes):
    random = torch.Generator().manual_seed(0)
    q, k, v = (torch.randn(*size, 64, generator=random).to(HALF) for size in ((rows, 4), (keys, 2), (keys, 2)))
    scores = torch.einsum("qhd,khd->hqk", q.float(), k.float().repeat_interleave(2, 1)) * 0.1
    if is_causal := rows == keys:
        scores += torch.full((rows, keys), -torch.inf).triu(1)
    expected = torch.einsum("hqk,khd->qhd", scores.softmax(-1), v.float().repeat_interleave(2, 1))

    y, log_sums = cudnn_attention(*(x.to(DEVICE) for x in (q, k, v)), is_causal, 0.1)

    torch.testing.assert_close((y.float().cpu(), log_sums.cpu()), (expected, scores.logsumexp(-1).T), atol=0.02, rtol=0)
    assert cudnn_shapes == shapes


@pytest.fixture
def wins_trial(monkeypatch):
    """With verdicts of its own, in which cuDNN takes 1 ms and FlashAttention 2."""
    monkeypatch.setattr(fused_attention, "_passes_trial", cache(fused_attention._passes_trial.__wrapped__))
    monkeypatch.setattr(fused_attention, "_time_ms", lambda run: 2 if run.func is flash_attention else 1)
    if IS_INTERPRETED:
        monkeypatch.setattr(fused_attention, "can_use_cudnn_attention", lambda _: True)
    return partial(fused_attention._is_cudnn_faster, HeadSizes(4, 2, 64, 64), HALF, torch.device(DEVICE))


def test_a_trial_that_cudnn_wins_has_compiled_every_shape(cudnn_shapes, wins_trial):
    assert wins_trial(200)
    assert cudnn_shapes == [(256, 256), (256, 256), (128, 256), (128, 128)]


def a_little_wrong(*arguments):
    y, log_sums = cudnn_attention(*arguments)
    return y + 0.1, log_sums


@pytest.mark.parametrize(
    ("name", "stand_in"),
    [("cudnn_attention", a_little_wrong), ("_time_ms", lambda run: 2 if run.func is flash_attention else 1.9)],
    ids=["wrong", "hardly faster"],
)
def test_cudnn_is_chosen_only_if_it_is_right_and_clearly_faster(cudnn_shapes, wins_trial, monkeypatch, name, stand_in):
    monkeypatch.setattr(fused_attention, name, stand_in)
    assert not wins_trial(200)


def test_cudnn_is_not_called_where_torch_would_not_call_it(cudnn_shapes, wins_trial, monkeypatch):
    monkeypatch.setattr(fused_attention, "can_use_cudnn_attention", torch.backends.cuda.can_use_cudnn_attention)
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        assert not wins_trial(200)
    assert cudnn_shapes == []


def test_a_shape_that_cudnn_refused_is_not_tried_again_for_another_step_size(cudnn_shapes, wins_trial, monkeypatch):
    monkeypatch.setattr(fused_attention, "_CUDNN", refusing := Mock(side_effect=RuntimeError))
    assert not wins_trial(200) and not wins_trial(256)
    refusing.assert_called_once()
