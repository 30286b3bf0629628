from kvdash_inference.cache.block_pool import BlockPool
from kvdash_inference.cache.keys import chain_keys, root_key
from kvdash_inference.cache.specs import CacheSpec
from kvdash_inference.cache.tiers import Tiers

LANE, WIDE = CacheSpec("full", 1), CacheSpec("state", 3)


def cache(pool, key, expected_hits=1):
    entry = pool.allocate(LANE)
    pool.cache(entry, key)
    pool.release(entry, expected_hits)
    return entry


def test_free_blocks_go_first_then_unwanted_entries_then_the_least_recently_used():
    pool = BlockPool(range(4))
    touched, old, unwanted = cache(pool, "touched"), cache(pool, "old"), cache(pool, "unwanted", expected_hits=0)
    pool.acquire(touched)
    pool.release(touched)

    assert [pool.allocate(LANE).blocks for _ in range(4)] == [[3], unwanted.blocks, old.blocks, touched.blocks]
    assert not pool.index[LANE]


def test_an_entry_is_not_available_until_its_last_user_lets_go():
    pool = BlockPool(range(1))
    entry = cache(pool, "shared")
    pool.acquire(entry)
    pool.acquire(entry)

    pool.release(entry)
    assert pool.available_blocks == 0
    pool.release(entry)
    assert (pool.available_blocks, pool.free_blocks) == (1, 0)


def test_state_and_attention_take_the_same_blocks_in_turn():
    pool = BlockPool(range(3))
    for key in "abc":
        cache(pool, key)

    assert sorted(pool.allocate(WIDE).blocks) == [0, 1, 2]


def test_an_evicted_block_moves_to_the_host_and_a_hit_moves_it_back():
    tiers = Tiers(num_blocks=2, host_blocks=1)
    cache(tiers.device, "prefix")

    tiers.device.release(tiers.allocate(LANE))
    assert tiers.end_step().evictions == [(1, 0)]
    [back] = tiers.fetch([tiers.find(LANE, "prefix")])
    assert tiers.end_step().loads == [(0, 1)]

    assert (back.blocks, tiers.host.free_blocks) == ([1], 1)


def test_the_host_tier_is_bounded_and_drops_its_oldest():
    tiers = Tiers(num_blocks=2, host_blocks=2)
    for key in "abcde":
        cache(tiers.device, key)
        tiers.end_step()

    assert [key for key in "abcde" if tiers.find(LANE, key)] == ["c", "d", "e"]


def test_the_next_to_be_evicted_is_stored_ahead_so_that_no_step_waits_for_it():
    tiers = Tiers(num_blocks=3, host_blocks=16, write_ahead_blocks=1)
    entry = cache(tiers.device, "prefix")

    tiers.allocate(LANE)
    assert tiers.end_step().stores == [(entry.blocks[0], 0)]
    tiers.allocate(LANE)
    assert not tiers.end_step()
    assert tiers.on_host(tiers.find(LANE, "prefix"))


def test_a_key_depends_on_the_salt_the_block_and_all_before_it():
    def keys(tokens, salt=b""):
        return chain_keys(root_key(salt), tokens, 2)

    assert keys([1, 2, 3, 4, 5]) == keys([1, 2, 3, 4])
    assert keys([1, 2, 3, 4])[0] == keys([1, 2, 4, 3])[0]
    last = [keys([1, 2, 3, 4]), keys([1, 2, 4, 3]), keys([2, 1, 3, 4]), keys([3, 4]), keys([1, 2, 3, 4], b"other")]
    assert len({chain[-1] for chain in last}) == 5
