import numpy as np
import pytest
import torch
import triton
import triton.language as tl

from kvdash_inference.capacity.families import shape_from_config
from kvdash_inference.capacity.settings import Settings
from kvdash_inference.engine.transfers import host_bytes
from kvdash_inference.engines.kvdash.defaults import resolve
from kvdash_inference.engines.kvdash.layout import plan_layout
from kvdash_inference.engines.kvdash.workspace import table_bytes
from kvdash_inference.hardware.device import Device
from kvdash_kernels import choose_backend, load_backend, ops
from kvdash_kernels.gpu import backend
from kvdash_kernels.gpu.batch import Uploader
from kvdash_kernels.gpu.kernels.attention import attend
from kvdash_kernels.gpu.kernels.cache import Heads, write_cache
from kvdash_kernels.gpu.kernels.copies import COPY_ENGINE_BYTES, copy_blocks
from kvdash_kernels.gpu.kernels.routing import route
from kvdash_kernels.gpu.kernels.tiles import find_expert, from_fp8, from_fp8_pairs, to_fp8
from kvdash_kernels.gpu.properties import GpuProperties
from kvdash_kernels.paging import Batch, Limits, Pool, Region
from kvdash_kernels.weights import Router, quantise
from support.architectures import FAMILIES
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


@triton.jit
def split_pairs(pairs, firsts, seconds, CONVERTS_FP8: tl.constexpr):
    places = tl.arange(0, 4096)
    first, second = from_fp8_pairs(tl.load(pairs + places), CONVERTS_FP8)
    tl.store(firsts + places, first)
    tl.store(seconds + places, second)


@pytest.mark.parametrize("converts_fp8", sorted({False, BACKEND.card.converts_fp8}))
def test_pairs_of_fp8_come_apart_in_their_order(converts_fp8):
    stored = (torch.randn(4096, 2, generator=torch.Generator().manual_seed(0)) ** 3).to(torch.float8_e4m3fn)
    halves = torch.empty(2, 4096, device=DEVICE)
    split_pairs[(1,)](stored.view(torch.uint16).to(DEVICE), *halves, converts_fp8)
    assert torch.equal(halves.T.cpu(), stored.float())


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("rule", [{}, {"scoring": "sigmoid", "groups": 3, "top_groups": 2}])
def test_a_token_that_is_not_a_number_gets_distinct_experts_that_exist(rule):
    chosen, _ = route(torch.full((1, 12), torch.nan, device=DEVICE), Router(None, 5, **rule))
    assert len(set(chosen[0].tolist()) & set(range(12))) == 5


@triton.jit
def list_tiles(counts, found):
    tile = tl.program_id(0)
    expert, first_place = find_expert(tile, counts, 5, 16)
    tl.store(found + 2 * tile, expert)
    tl.store(found + 2 * tile + 1, first_place)


def test_an_experts_tiles_follow_one_another():
    counts, found = (torch.tensor(each, dtype=torch.int32, device=DEVICE) for each in ([0, 33, 0, 16, 1], [[0, 0]] * 6))
    list_tiles[(6,)](counts, found)
    assert found[:5].tolist() == [[1, 0], [1, 16], [1, 32], [3, 0], [4, 0]]
    assert found[5, 0] >= 5


def test_more_parts_are_merged_than_one_tile_holds():
    tokens, dim, block_size = 10 * 128 - 5, 512, 128
    random = torch.Generator().manual_seed(0)
    entries, q = (torch.randn(shape, generator=random).to(HALF) for shape in ((10 * 128, 2 * dim), (1, 1, dim)))
    pool = Pool(entries.view(torch.uint8).view(10, -1).to(DEVICE), block_size)
    op = ops.PagedAttention(None, None, None, Region(0, 0, HALF), 1, 1, dim, scale=0.1)
    table, no_state = np.arange(10, dtype=np.int32)[None, None], np.zeros((1, 0), np.int32)
    batch = Batch(np.zeros(1, int), np.array([tokens - 1]), np.array([0, 1]), table, no_state, np.zeros(0, int))
    card = GpuProperties(BACKEND.card.capability, 5, BACKEND.card.shared_bytes)
    step = Uploader([op], card, pool, Limits(1, 1, 10, 0)).upload(batch)
    keys, values = entries[:tokens].float().chunk(2, 1)
    expected = (q.float() @ keys.T * op.scale).softmax(-1) @ values
    assert step.decode_items[0, -1] == 10
    torch.testing.assert_close(attend(q.to(DEVICE), None, op, step).cpu().float(), expected, atol=5e-3, rtol=2e-2)


def test_a_block_past_two_to_the_31_numbers_is_written_and_read():
    """On a CPU only the pages that are touched are real."""
    fp8, block_bytes, last = torch.float8_e4m3fn, 1 << 12, (1 << 19) + 1
    pool = BACKEND.allocate_pool(last + 1, block_bytes, 16)
    op = ops.PagedAttention(None, None, None, Region(0, 0, fp8), 1, 1, 16, scale=1.0)
    zero, table = np.zeros(1, int), np.full((1, 1, 1), last, np.int32)
    batch = Batch(zero, zero, np.array([0, 1]), table, np.zeros((1, 0), np.int32), zero)
    step = Uploader([op], BACKEND.card, pool, Limits(1, 1, 1, 1)).upload(batch)
    head = torch.arange(16, dtype=HALF, device=DEVICE)[None, None]
    write_cache(Heads(head), Heads(-head), op.cache, step)
    assert torch.equal(attend(head, None, op, step), -head)
    assert torch.equal(pool.blocks[last, :16].view(fp8).float(), head.flatten().float())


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


@pytest.mark.parametrize("shape", [(7, 40), (3, 5, 40), (2, 200)])
def test_quantising_a_few_rows_at_a_time_gives_what_all_at_once_does(monkeypatch, shape):
    monkeypatch.setattr(backend, "_QUANTISED_AT_ONCE_NUMBERS", 100)
    weight = torch.randn(shape).to(HALF)
    packed = BACKEND.pack(weight, int8=True)
    torch.testing.assert_close((packed.weight, packed.scales), quantise(weight.to(DEVICE)), atol=0, rtol=0)


def test_the_check_counts_the_block_tables_that_a_program_keeps():
    shape, card = shape_from_config(FAMILIES["gemma3_text"]), Device("card", 1 << 30)
    settings = resolve(Settings(max_model_len=4096, max_num_seqs=16), shape, card)
    layout = plan_layout(shape, settings)
    model = [
        ops.PagedAttention(None, None, None, Region(group, 0, HALF), 1, 1, 16, 1) for group in range(len(layout.groups))
    ]
    pool = BACKEND.allocate_pool(1, 64, 16)
    long, none = (Uploader(model, BACKEND.card, pool, Limits(16, 16, blocks, 16)).size_bytes for blocks in (256, 0))
    assert long - none == table_bytes(layout, settings, card, 4096) > 0


def test_cards_that_triton_does_not_support_get_the_reference():
    assert [choose_backend("cuda", card) for card in ((7, 5), (8, 0), (12, 0))] == ["reference", "gpu", "gpu"]
