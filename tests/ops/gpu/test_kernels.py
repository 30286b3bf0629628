import numpy as np
import pytest
import torch
import triton
import triton.language as tl

from kvdash_inference.engine.transfers import host_bytes
from kvdash_kernels import choose_backend, load_backend, ops
from kvdash_kernels.gpu.card import Card
from kvdash_kernels.gpu.kernels.attention import attend
from kvdash_kernels.gpu.kernels.copies import COPY_ENGINE_BYTES, copy_blocks
from kvdash_kernels.gpu.kernels.routing import route
from kvdash_kernels.gpu.kernels.tiles import from_fp8, to_fp8
from kvdash_kernels.gpu.step import Uploader
from kvdash_kernels.paging import Batch, Limits, Pool, Region
from kvdash_kernels.weights import Router
from support.gpu import DEVICE, HALF, IS_INTERPRETED

BACKEND = load_backend("gpu", torch.device(DEVICE), HALF)


@triton.jit
def through_fp8(numbers, stored, restored, CONVERTS_FP8: tl.constexpr):
    places = tl.program_id(0) * 4096 + tl.arange(0, 4096)
    byte = to_fp8(tl.load(numbers + places))
    tl.store(stored + places, byte)
    tl.store(restored + places, from_fp8(byte, CONVERTS_FP8))


@pytest.mark.parametrize("converts_fp8", sorted({False, BACKEND.card.converts_fp8}))
def test_every_float16_rounds_to_fp8_and_back_as_in_torch(converts_fp8):
    numbers = torch.arange(1 << 16).to(torch.int16).view(torch.float16).float().nan_to_num()
    stored, restored = (torch.empty(1 << 16, dtype=dtype, device=DEVICE) for dtype in (torch.uint8, torch.float32))
    through_fp8[(16,)](numbers.to(DEVICE), stored, restored, converts_fp8)
    expected = numbers.clamp(-448, 448).to(torch.float8_e4m3fn)
    assert torch.equal(stored.cpu(), expected.view(torch.uint8))
    assert torch.equal(restored.cpu(), expected.float())


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("rule", [{}, {"scoring": "sigmoid", "groups": 3, "top_groups": 2}])
def test_a_token_that_is_not_a_number_gets_distinct_experts_that_exist(rule):
    chosen, _ = route(torch.full((1, 12), torch.nan, device=DEVICE), Router(None, 5, **rule))
    assert len(set(chosen[0].tolist()) & set(range(12))) == 5


def test_more_parts_are_merged_than_one_tile_holds():
    tokens, dim, block_size = 10 * 128 - 5, 512, 128
    random = torch.Generator().manual_seed(0)
    entries, q = (torch.randn(shape, generator=random).to(HALF) for shape in ((10 * 128, 2 * dim), (1, 1, dim)))
    pool = Pool(entries.view(torch.uint8).view(10, -1).to(DEVICE), block_size)
    op = ops.Attention(None, None, None, Region(0, 0, HALF), 1, 1, dim, scale=0.1)
    table, no_state = np.arange(10, dtype=np.int32)[None, None], np.zeros((1, 0), np.int32)
    batch = Batch(np.zeros(1, int), np.array([tokens - 1]), np.array([0, 1]), table, no_state, np.zeros(0, int))
    card = Card(BACKEND.card.capability, 5, BACKEND.card.shared_bytes)
    step = Uploader([op], card, pool, Limits(1, 1, 10, 0)).upload(batch)
    keys, values = entries[:tokens].float().chunk(2, 1)
    expected = (q.float() @ keys.T * op.scale).softmax(-1) @ values
    assert step.decode_pieces[0, -1] == 10
    torch.testing.assert_close(attend(q.to(DEVICE), None, op, step).cpu().float(), expected, atol=5e-3, rtol=2e-2)


def tier(name, blocks, block_bytes):
    if name == "host":
        return host_bytes(blocks * block_bytes, torch.device(DEVICE)).view(blocks, block_bytes)
    return BACKEND.allocate_pool(blocks, block_bytes, 16).blocks


@pytest.mark.parametrize("block_bytes", [1001, 70_000, *[COPY_ENGINE_BYTES] * (not IS_INTERPRETED)])
@pytest.mark.parametrize("tiers", [("device", "host"), ("host", "device"), ("device", "device")])
def test_only_the_listed_blocks_are_copied(tiers, block_bytes):
    contents = torch.randint(256, (9, block_bytes), dtype=torch.uint8)
    source, target = tier(tiers[0], 9, block_bytes).copy_(contents), tier(tiers[1], 5, block_bytes).zero_()
    copy_blocks(source, target, [(8, 0), (2, 4), (2, 1)], BACKEND.device)
    if not IS_INTERPRETED:
        torch.cuda.synchronize()
    assert torch.equal(target.cpu()[[0, 1, 4]], contents[[8, 2, 2]])
    assert not target[2:4].any()


@pytest.mark.parametrize("pair", [(1, 4), (-1, 0)])
def test_a_block_outside_the_pool_is_refused(pair):
    blocks = tier("device", 4, 64)
    with pytest.raises(IndexError, match="outside"):
        copy_blocks(blocks, blocks, [pair], BACKEND.device)


def test_cards_that_triton_does_not_support_get_the_reference():
    assert [choose_backend("cuda", card) for card in ((7, 5), (8, 0), (12, 0))] == ["reference", "gpu", "gpu"]
