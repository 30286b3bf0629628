import pytest

from kvdash_inference.engines.kvdash.layout import Group, PoolLayout
from kvdash_inference.errors import InputError
from kvdash_inference.scheduling.request import Request
from kvdash_inference.scheduling.scheduler import Overloaded, Scheduler
from support.memory import SimulatedMemory

FULL = PoolLayout(4, (Group("full"),))
HYBRID = PoolLayout(4, (Group("full"), Group("sliding", 6)), state_blocks=2)


def request(first_token, prompt_tokens, max_tokens):
    return Request(range(first_token, first_token + prompt_tokens), max_tokens)


def spans(step):
    return [(chunk.start, chunk.stop) for chunk in step.chunks]


def test_a_long_prompt_is_cut_into_chunks_and_decoding_goes_on_beside_it():
    memory = SimulatedMemory(Scheduler(FULL, 100, max_num_batched_tokens=8))

    memory.run(request(0, 2, 4), request(100, 20, 1))

    assert list(map(spans, memory.steps)) == [[(0, 2), (0, 6)], [(2, 3), (6, 13)], [(3, 4), (13, 20)], [(4, 5)]]


def test_a_step_lays_its_chunks_end_to_end():
    scheduler = Scheduler(FULL, 100, max_num_batched_tokens=7)
    scheduler.add(request(10, 2, 1), request(20, 9, 1))

    step = scheduler.schedule()

    assert step.tokens().tolist() == [10, 11, 20, 21, 22, 23, 24]
    assert step.rows.positions.tolist() == [0, 1, 0, 1, 2, 3, 4]
    assert (step.rows.starts.tolist(), step.rows.logit_rows.tolist()) == ([0, 2, 7], [1])
    assert step.tables().tolist() == [[[1, 0], [2, 3]]]


def test_a_chunk_shrinks_to_the_blocks_that_there_are():
    windows = PoolLayout(4, (Group("sliding", 5),))
    memory = SimulatedMemory(Scheduler(windows, windows.blocks_for_request(100) + 1))

    memory.run(request(0, 99, 1))

    assert [step.token_count for step in memory.steps[:3]] == [8, 4, 4]


def test_a_long_request_is_not_starved_by_a_stream_of_short_ones():
    scheduler = Scheduler(FULL, 11)
    memory, long = SimulatedMemory(scheduler), request(0, 38, 2)
    scheduler.add(request(100, 3, 5), long)

    for number in range(7):
        scheduler.add(request(200 + 10 * number, 3, 5))
        memory.step()

    assert long.finished


@pytest.mark.parametrize("layout", [FULL, HYBRID])
def test_the_youngest_is_preempted_and_with_a_host_tier_goes_on_from_the_very_token(layout):
    def run(host_blocks):
        scheduler = Scheduler(layout, layout.blocks_for_request(60) + 4, host_blocks)
        older, younger = SimulatedMemory(scheduler).run(request(0, 3, 57), request(100, 2, 58))
        assert (older.preemptions, younger.preemptions) == (0, 1)
        return scheduler.occupancy().recomputed_tokens, scheduler.work.tokens

    recomputed, computed = run(host_blocks=0)
    assert computed - 2 * 59 == recomputed > 0
    assert run(host_blocks=100) == (0, 2 * 59)


def test_no_blocks_are_set_aside_for_idle_slots():
    few, many = (Scheduler(HYBRID, 30, max_num_seqs=slots) for slots in (1, 1000))

    assert few.max_model_len == many.max_model_len == 96


def test_max_num_seqs_bounds_a_batch():
    memory = SimulatedMemory(Scheduler(FULL, 100, max_num_seqs=2))

    memory.run(*(request(10 * number, 3, 3) for number in range(5)))

    assert max(len(step.chunks) for step in memory.steps) == 2


def test_a_full_queue_takes_none_of_a_group():
    scheduler = Scheduler(FULL, 100, max_waiting=2)
    scheduler.add(request(0, 3, 1))

    with pytest.raises(Overloaded, match="limit of 2"):
        scheduler.add(request(0, 3, 1), request(0, 3, 1))

    assert scheduler.occupancy().waiting == 1


def test_a_host_tier_does_not_lengthen_the_context():
    with pytest.raises(InputError, match="is 40 tokens, and the request needs 41"):
        Scheduler(FULL, 11, host_blocks=1000).add(request(0, 40, 1))


def test_an_aborted_request_frees_its_blocks_for_the_next_at_once():
    scheduler = Scheduler(FULL, 11)
    memory, first, second = SimulatedMemory(scheduler), request(0, 30, 10), request(100, 30, 10)
    scheduler.add(first, second)
    memory.step()

    memory.step(meanwhile=lambda: scheduler.abort(first))

    assert scheduler.occupancy().active_blocks == 0
    assert memory.step().sampled == [second]
