"""How vLLM cuts a budget into blocks, and how many of them a request needs."""

from bisect import bisect_right
from math import gcd
from typing import NamedTuple

from kvdash_inference.capacity.layers import StateMixer
from kvdash_inference.capacity.rounding import ceil_div, round_up
from kvdash_inference.engines.vllm import state
from kvdash_inference.engines.vllm.config import VllmConfig
from kvdash_inference.engines.vllm.groups import KvCacheGroup, Paging, group_layers


class Window(NamedTuple):
    groups: int
    block_tokens: int
    held_tokens: int
    """The most that one group holds of a request."""
    spare_blocks: int


class PoolPlan(NamedTuple):
    block_size: int
    """The smallest."""
    stage_block_bytes: tuple[int, ...]
    group_count: int
    full: tuple[tuple[int, int], ...]
    """The groups that hold every token of a request: their number, and the tokens of a block."""
    windows: tuple[Window, ...]
    state_blocks: int
    unchecked_blocks: int
    """More for each request, which vLLM's log counts and its memory check does not."""

    def blocks_for_request(self, tokens: int) -> int:
        blocks = self.state_blocks
        for groups, block_tokens in self.full:
            blocks += groups * ceil_div(tokens, block_tokens)
        for groups, block_tokens, held_tokens, spare_blocks in self.windows:
            blocks += groups * (ceil_div(min(held_tokens, tokens), block_tokens) + spare_blocks)
        return blocks

    def longest_request(self, blocks: int, limit: int) -> int:
        if self.blocks_for_request(limit) <= blocks:
            return limit
        if len(self.full) == 1:
            # Once every window is full, only the other groups grow.
            [(groups, block_tokens)] = self.full
            widest = max((window.held_tokens for window in self.windows), default=0)
            full_tokens = round_up(widest, block_tokens)
            if (spare_blocks := blocks - self.blocks_for_request(full_tokens)) >= 0:
                return full_tokens + spare_blocks // groups * block_tokens
            limit = min(limit, full_tokens)
        step = gcd(*(each[1] for each in (*self.full, *self.windows)))
        return bisect_right(range(step, limit, step), blocks, key=self.blocks_for_request) * step


def plan_pool(config: VllmConfig) -> PoolPlan:
    shape, settings, parallelism = config.shape, config.settings, config.settings.parallelism
    block_size = state.hybrid_block_size(config) if shape.has_state else settings.block_size
    formats = settings.dtype, config.page_format
    rules = _keeps_windows(config), config.release.packs_pages_tightly
    paging = Paging(shape, config.drafter, parallelism, *formats, block_size, *rules)
    groups, stage_block_bytes = group_layers(paging)
    full, windows, state_blocks, unchecked_blocks = [], [], 0, 0
    for group in groups:
        if isinstance(mixer := group.mixer, StateMixer):
            # The memory check still goes by the block as it was before it grew to hold a state.
            is_checked = state.holds_decode_state(config, settings.block_size, block_size)
            is_logged = state.holds_decode_state(config, block_size, block_size)
            state_blocks += group.number * (state.state_blocks(config, mixer) + is_checked)
            unchecked_blocks += group.number * (is_logged - is_checked)
            if state.caches_every_state(config, mixer):
                full.append((group.number, group.block_tokens))
        elif group.window_tokens:
            windows.append(_window(config, group))
        else:
            full.append((group.number, group.block_tokens * parallelism.context))
    return PoolPlan(
        block_size=min(group.block_tokens for group in groups if not isinstance(group.mixer, StateMixer)),
        stage_block_bytes=stage_block_bytes,
        group_count=sum(group.number for group in groups),
        full=tuple(full),
        windows=tuple(windows),
        state_blocks=state_blocks,
        unchecked_blocks=unchecked_blocks,
    )


def _keeps_windows(config: VllmConfig) -> bool:
    """Whether the hybrid manager is on."""
    settings = config.settings
    if settings.disable_hybrid_kv_cache_manager is not None:
        return not settings.disable_hybrid_kv_cache_manager
    has_connector = settings.kv_offloading_size > 0 or config.options.connector is not None
    return config.release.keeps_windows_with_host_cache or not has_connector or config.shape.has_state


def _window(config: VllmConfig, group: KvCacheGroup) -> Window:
    held_tokens = group.window_tokens + _batches_in_flight(config) * config.settings.max_num_batched_tokens
    if group.mixer.kind == "chunked":
        return Window(group.number, group.block_tokens, held_tokens, spare_blocks=0)
    # A window counts the newest token, but for Cohere's, which vLLM widens by one.
    held_tokens -= config.shape.family != "cohere2"
    # It may start in mid-block.
    return Window(group.number, group.block_tokens, held_tokens, spare_blocks=1)


def _batches_in_flight(config: VllmConfig) -> int:
    settings, release = config.settings, config.release
    if not release.counts_batches_in_flight:
        return 1
    is_async, stages = settings.async_scheduling, settings.pipeline_parallel_size
    if is_async is None:
        is_async = release.schedules_ahead_with(settings.spec_method)
    if is_async and (config.second_runner or stages == 1):
        return stages + config.options.scheduling_depth - 1
    return stages
