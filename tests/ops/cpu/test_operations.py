import numpy as np
import pytest
import torch

from kvdash_kernels import ops
from kvdash_kernels.cpu.bundles import Bundler
from kvdash_kernels.paging import Batch
from kvdash_kernels.weights import Norm, map_matrices
from support.operations import MIXED_STEPS, PREFIX_HITS, SHARING_STEPS, SUBLAYERS, VOCABULARY, Bench

EXACT = {"atol": 3e-5, "rtol": 0}


def both(logits, **options):
    return [logits(Bench(name, **options)) for name in ("cpu", "reference")]


def assert_near(ours, reference, mean_error):
    """Rounding may flip a router's choice or an fp8 digit here and there, so the largest error says little."""
    assert (ours - reference).abs().mean() < mean_error
    assert (ours - reference).abs().max() < 100 * mean_error


@pytest.mark.parametrize("sublayer", SUBLAYERS)
def test_float32_equals_the_reference(sublayer):
    torch.testing.assert_close(*both(lambda bench: bench.logits(sublayer)), **EXACT)


@pytest.mark.parametrize("int8", [False, True])
@pytest.mark.parametrize("sublayer", SUBLAYERS)
def test_bfloat16_is_near_the_reference(sublayer, int8):
    assert_near(*both(lambda bench: bench.logits(sublayer), dtype=torch.bfloat16, int8=int8), 0.012)


def test_int8_weights_of_one_sign_do_not_overflow_a_sum():
    bench, width = Bench("cpu", torch.bfloat16), 16384
    bench.hidden, ones = width, bench.backend.pack(torch.ones(VOCABULARY, width), int8=True)
    logits = bench.play([ops.Embed(ones), ops.Logits(Norm(torch.ones(width), 0.0), ones)], steps=[(9,)])
    torch.testing.assert_close(logits, torch.full_like(logits, width), rtol=1e-3, atol=0)


def test_float16_is_near_the_reference():
    assert_near(*both(lambda bench: bench.logits("attention"), dtype=torch.float16), 0.002)


@pytest.mark.parametrize("sublayer", ["sliding attention with a soft cap", "latent attention"])
@pytest.mark.parametrize("block_size", [1, 6, 24, 512])
def test_any_block_size_works(sublayer, block_size):
    torch.testing.assert_close(*both(lambda bench: bench.logits(sublayer), block_size=block_size), **EXACT)
    assert_near(*both(lambda bench: bench.logits(sublayer), block_size=block_size, dtype=torch.bfloat16), 0.012)


@pytest.mark.parametrize("sublayer", ["attention", "latent attention"])
def test_an_fp8_cache_is_near_the_references(sublayer):
    options = {"dtype": torch.bfloat16, "cache_dtype": torch.float8_e4m3fn}
    assert_near(*both(lambda bench: bench.logits(sublayer), **options), 0.02)


@pytest.mark.parametrize("sublayer", ["attention", "sliding attention with a soft cap", "latent attention", "experts"])
def test_chunking_and_batching_do_not_change_one_bit(sublayer):
    whole = [tuple(map(sum, zip(*MIXED_STEPS, strict=True)))]
    chunked, at_once = (Bench("cpu", torch.bfloat16).logits(sublayer, steps) for steps in (MIXED_STEPS, whole))
    assert torch.equal(chunked, at_once)


@pytest.mark.parametrize("sublayer", ["attention", "attention with one wide group", "latent attention", "wide window"])
def test_reading_a_shared_prefix_once_does_not_change_one_bit(sublayer, monkeypatch):
    def logits(bench):
        layers = [SUBLAYERS.get(sublayer, Bench.attention)(bench), ops.Add()]
        layers += [bench.attention(window_tokens=300), ops.Add()] if sublayer == "wide window" else []
        return bench.play(bench.model(*layers), SHARING_STEPS, PREFIX_HITS)

    torch.testing.assert_close(*both(logits), **EXACT)
    together = logits(Bench("cpu", torch.bfloat16))
    monkeypatch.setattr("kvdash_kernels.cpu.bundles.shared_prefixes", lambda *_: [])
    assert torch.equal(together, logits(Bench("cpu", torch.bfloat16)))


def test_sharers_are_bundled_by_their_longest_prefix_and_other_chunks_stay_whole():
    tables = np.arange(8 * 40).reshape(1, 8, 40)
    tables[0, [1, 2, 4, 5, 6, 7], :16] = tables[0, 1, :16]
    tables[0, [1, 4, 6, 7], :32] = tables[0, 1, :32]
    starts, positions = np.array([0, *range(2, 10)]), np.array([598, *[599] * 8])
    batch = Batch(positions, positions, starts, np.concatenate([tables, tables]), None, None)
    bundler = Bundler([Bench("cpu").attention()], block_size=16, threads=2, most_tokens=9)
    rows, _, firsts = bundler.bundle(batch, np.array([0, *range(8)]))
    assert [each.tolist() for each in np.split(rows, firsts[1:-1])] == [[3, 6, 2], [5, 7, 8], [0, 1], [4]]


def test_post_norms_scales_calls_and_caps_equal_the_reference():
    def logits(bench):
        table = bench.linear(VOCABULARY - 30, bench.hidden)
        model = [
            ops.Embed(table, first_token=20),
            ops.Callback(lambda hidden, update: hidden.add_(0.1)),
            *(bench.mlp(), ops.Add(bench.norm(), 0.5)),
            *(bench.experts(), ops.Add(scale=0.3)),
            *(bench.experts(shared=True), ops.Callback(lambda hidden, update: update.mul_(2)), ops.Add()),
            *(bench.attention(), ops.Add(scale=0.7)),
            ops.Logits(bench.norm(), table, scale=2.0, soft_cap=3.0),
        ]
        return bench.play(model)

    torch.testing.assert_close(*both(logits), **EXACT)


@pytest.mark.parametrize("sublayer", ["attention", "experts", "mamba2"])
def test_the_number_of_threads_does_not_change_one_bit(sublayer):
    alone, crowd = Bench("cpu"), Bench("cpu")
    alone.backend.threads, crowd.backend.threads = 1, 5
    assert torch.equal(alone.logits(sublayer), crowd.logits(sublayer))


def test_layers_can_take_turns_in_one_staging_buffer():
    bench = Bench("cpu")
    layers = [bench.mlp(), bench.mlp()]
    embed, logits = bench.model()
    staging = torch.empty(1 << 16)

    def streamed(layer):
        moves = []

        def stage(matrix):
            start = sum(source.numel() for _, source in moves)
            moves.append((staging[start : start + matrix.numel()].view(matrix.shape), matrix))
            return moves[-1][0]

        fill = ops.Callback(lambda hidden, update: [target.copy_(source) for target, source in moves])
        return [fill, map_matrices(layer, stage), ops.Add()]

    resident = bench.play([embed, layers[0], ops.Add(), layers[1], ops.Add(), logits])
    assert torch.equal(bench.play([embed, *streamed(layers[0]), *streamed(layers[1]), logits]), resident)


@pytest.mark.parametrize("name", ["cpu", "reference"])
def test_only_the_listed_blocks_are_copied(name):
    source = torch.randint(256, (9, 1001), dtype=torch.uint8)
    target = torch.zeros(5, 1001, dtype=torch.uint8)
    Bench(name).backend.copy_blocks(source, target, [(8, 0), (2, 4), (2, 1)])
    assert torch.equal(target[[0, 1, 4]], source[[8, 2, 2]])
    assert not target[2:4].any()


def test_a_block_outside_the_pool_is_refused():
    blocks = torch.zeros(4, 64, dtype=torch.uint8)
    with pytest.raises(IndexError, match="outside"):
        Bench("cpu").backend.copy_blocks(blocks, blocks, [(1, 4)])
