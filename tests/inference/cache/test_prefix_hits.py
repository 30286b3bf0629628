import pytest

from kvdash_inference.engines.kvdash.layout import Group, PoolLayout
from kvdash_inference.scheduling.request import Request
from kvdash_inference.scheduling.scheduler import Scheduler
from support.memory import SimulatedMemory

FULL = PoolLayout(4, (Group("full"),))
WINDOWS = PoolLayout(4, (Group("full"), Group("sliding", 8), Group("sliding", 8)))
HYBRID = PoolLayout(4, (Group("full"),), state_blocks=3)
PROMPT, OTHER = list(range(41)), list(range(100, 141))

each_layout = pytest.mark.parametrize("layout", [FULL, WINDOWS, HYBRID], ids=["full", "windows", "hybrid"])


def cached_tokens(memory, prompt, salt=b""):
    [request] = memory.run(Request(prompt, 1, salt))
    return request.cached_tokens


@each_layout
def test_a_repeated_prompt_and_the_next_turn_hit_every_whole_block(layout):
    memory = SimulatedMemory(Scheduler(layout, 200))
    [first] = memory.run(Request(PROMPT, 13))

    assert cached_tokens(memory, PROMPT) == 40
    assert cached_tokens(memory, [*first.tokens, 7]) == 52


def test_the_last_token_is_computed_even_where_all_is_cached():
    memory = SimulatedMemory(Scheduler(FULL, 200))

    assert [cached_tokens(memory, PROMPT[:40]) for _ in range(2)] == [0, 36]


@each_layout
def test_one_user_never_hits_the_prefix_of_another(layout):
    memory = SimulatedMemory(Scheduler(layout, 200, 200))

    assert [cached_tokens(memory, PROMPT, salt) for salt in (b"ada", b"ben", b"", b"ada")] == [0, 0, 0, 40]


@each_layout
@pytest.mark.parametrize(("host_blocks", "expected"), [(0, 0), (200, 40)])
def test_an_evicted_prefix_comes_back_from_the_host_with_its_windows_and_state(layout, host_blocks, expected):
    memory = SimulatedMemory(Scheduler(layout, layout.blocks_for_request(44) + 1, host_blocks))
    memory.run(Request(PROMPT, 1), Request(OTHER, 3))

    [again] = memory.run(Request(PROMPT, 1))

    assert again.cached_tokens == again.host_cached_tokens == expected


def test_state_is_kept_at_a_fork_once_the_fork_has_been_seen():
    memory = SimulatedMemory(Scheduler(HYBRID, 200))

    assert [cached_tokens(memory, PROMPT[:20] + [last] * 9) for last in (1, 2, 3)] == [0, 0, 20]


def test_equal_prompts_that_arrive_together_are_computed_once():
    memory = SimulatedMemory(Scheduler(FULL, 200))

    requests = memory.run(*(Request(PROMPT, 2) for _ in range(3)))

    assert [request.cached_tokens for request in requests] == [0, 40, 40]


@each_layout
def test_with_prefix_caching_off_nothing_outlives_a_request(layout):
    memory = SimulatedMemory(Scheduler(layout, 200, enable_prefix_caching=False))

    assert [cached_tokens(memory, PROMPT) for _ in range(2)] == [0, 0]
    assert memory.scheduler.occupancy().free_blocks == 199
