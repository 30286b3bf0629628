"""How vLLM cuts a budget into blocks, and how many of them a request needs.

All layers get pages of one size, and are put into groups of one width. A block holds one page for
each layer of a group, so a short group, or a state smaller than its page, is padded. A layer with
less to cache for a token takes more tokens to a page.
"""

from bisect import bisect_right
from functools import lru_cache
from math import lcm
from typing import NamedTuple

from kvdash_inference.capacity.dtypes import DTYPE_BYTES
from kvdash_inference.capacity.layers import DeltaNet, Mamba1, Mamba2, Mixer, StateMixer, TokenMixer
from kvdash_inference.capacity.parallel import split_layers
from kvdash_inference.capacity.rounding import ceil_div, round_up
from kvdash_inference.capacity.shape import ModelShape
from kvdash_inference.engines.vllm.config import HOPPER, KERNEL_BLOCK_TOKENS, VllmConfig
from kvdash_inference.errors import InputError

_WIDEST_PADDING = 1.5
_DELTA_NET_CHECKPOINT_TOKENS = 64
# Old releases cached a state for each chunk of the scan. These are the default chunk sizes.
_SCAN_CHUNK_TOKENS = {"mamba2": 256, "mamba1": 2048}


class GroupsOfKind(NamedTuple):
    """The groups that one kind of layer was put into."""

    mixer: Mixer
    number: int


class Window(NamedTuple):
    groups: int
    block_tokens: int
    held_tokens: int
    """The most that one group holds of a request."""
    spare_blocks: int


class PoolPlan(NamedTuple):
    block_size: int
    """The smallest, which divides every group's."""
    stage_block_bytes: tuple[int, ...]
    group_count: int
    full_groups: int
    """GroupsOfKind that hold every token of a request."""
    full_block_tokens: int
    windows: tuple[Window, ...]
    state_blocks: int

    def blocks_for_request(self, tokens: int) -> int:
        blocks = self.full_groups * ceil_div(tokens, self.full_block_tokens) + self.state_blocks
        for groups, block_tokens, held_tokens, spare_blocks in self.windows:
            blocks += groups * (ceil_div(min(held_tokens, tokens), block_tokens) + spare_blocks)
        return blocks

    def longest_request(self, blocks: int, limit: int) -> int:
        if self.blocks_for_request(limit) <= blocks:
            return limit
        if self.full_groups:
            # Once every window is full, only the other groups grow.
            widest = max((window.held_tokens for window in self.windows), default=0)
            full_tokens = round_up(widest, self.full_block_tokens)
            if (spare_blocks := blocks - self.blocks_for_request(full_tokens)) >= 0:
                return full_tokens + spare_blocks // self.full_groups * self.full_block_tokens
            limit = min(limit, full_tokens)
        block_edges = range(self.block_size, limit, self.block_size)
        return bisect_right(block_edges, blocks, key=self.blocks_for_request) * self.block_size


def plan_pool(config: VllmConfig) -> PoolPlan:
    settings = config.settings
    one_group = settings.kv_offloading_size > 0 and not config.release.keeps_windows_with_host_cache
    one_group = one_group and not config.shape.has_state
    if one_group and len({_tokens_per_slot(config, mixer) for mixer in config.shape.mixers}) > 1:
        raise InputError(
            f"kvdash does not know how vLLM {config.release} pages layers of unequal size beside "
            "a host cache. Leave kv_offloading_size out, or name 0.22 or later.",
            field="kv_offloading_size",
        )
    tp, pp = settings.tensor_parallel_size, settings.pipeline_parallel_size
    all_groups, stage_widths = _group_layers(config.shape, pp, one_group)
    token_bytes = _token_elements(config.shape, tp) * DTYPE_BYTES[settings.kv_cache_dtype]
    block_size = _block_size(config, token_bytes)
    full_groups, full_block_tokens, state_blocks, windows = 0, block_size, 0, []
    for groups in all_groups:
        mixer, block_tokens = groups.mixer, block_size * _tokens_per_slot(config, groups.mixer)
        if isinstance(mixer, StateMixer) and not _caches_every_state(config, mixer):
            state_blocks += groups.number * _state_blocks(config, mixer)
        elif isinstance(mixer, TokenMixer) and mixer.window_tokens and not one_group:
            windows.append(Window(groups.number, block_tokens, *_window(config, mixer)))
        else:
            full_groups, full_block_tokens = full_groups + groups.number, block_tokens
    return PoolPlan(
        block_size=block_size,
        stage_block_bytes=tuple(width * block_size * token_bytes for width in stage_widths),
        group_count=sum(groups.number for groups in all_groups),
        full_groups=full_groups,
        full_block_tokens=full_block_tokens,
        windows=tuple(windows),
        state_blocks=state_blocks,
    )


@lru_cache(maxsize=4096)
def _group_layers(shape: ModelShape, pp: int, one_group: bool) -> tuple[tuple[GroupsOfKind, ...], tuple[int, ...]]:
    """The groups, and for each stage the most layers that any group has there."""
    kinds: dict[object, list[tuple[int, Mixer]]] = {}
    for stage, span in enumerate(split_layers(len(shape.layers), pp)):
        for index in span:
            if mixer := shape.layers[index].caching_mixer:
                kind = None if one_group else (mixer.kind, getattr(mixer, "window_tokens", 0))
                kinds.setdefault(kind, []).append((stage, mixer))
    fewest, most = min(map(len, kinds.values())), max(map(len, kinds.values()))
    width = most if most < _WIDEST_PADDING * fewest else fewest
    groups, stage_widths = [], [0] * pp
    for layers in kinds.values():
        count = ceil_div(len(layers), width)
        groups.append(GroupsOfKind(layers[0][1], count))
        for group in range(count):
            stages = [stage for stage, _ in layers[group::count]]
            for stage in set(stages):
                stage_widths[stage] = max(stage_widths[stage], stages.count(stage))
    return tuple(groups), tuple(stage_widths)


@lru_cache(maxsize=1024)
def _token_elements(shape: ModelShape, tp: int) -> int:
    """What one token takes in the largest attention layer."""
    sizes = [mixer.token_elements(tp) for mixer in shape.mixers if isinstance(mixer, TokenMixer)]
    if not sizes:
        message = "kvdash does not know how vLLM pages a model with no attention layer."
        raise InputError(message, field="model")
    return max(sizes)


def _tokens_per_slot(config: VllmConfig, mixer: Mixer) -> int:
    """How many of its tokens take the room of one of the largest layer's; 1 if it has to pad."""
    if not isinstance(mixer, TokenMixer):
        return 1
    tp = config.settings.tensor_parallel_size
    ratio, rest = divmod(_token_elements(config.shape, tp), mixer.token_elements(tp))
    return 1 if rest else ratio


def _block_size(config: VllmConfig, token_bytes: int) -> int:
    """Raised until one attention page holds one state."""
    block_size = config.settings.block_size
    for mixer in config.shape.mixers:
        if isinstance(mixer, StateMixer):
            is_aligned = config.release.aligns_state_to_block_size
            step = config.settings.block_size if is_aligned else KERNEL_BLOCK_TOKENS
            if _caches_every_state(config, mixer):
                step = lcm(step, _SCAN_CHUNK_TOKENS[mixer.kind])
            elif isinstance(mixer, DeltaNet) and _checkpoints(config, mixer):
                step = lcm(step, _DELTA_NET_CHECKPOINT_TOKENS)
            state_tokens = ceil_div(_state_bytes(config, mixer), token_bytes)
            block_size = max(block_size, round_up(state_tokens, step))
            _require_room_in_step(config, mixer, block_size)
    return block_size


def _require_room_in_step(config: VllmConfig, mixer: StateMixer, block_size: int) -> None:
    step_tokens = config.settings.max_num_batched_tokens
    is_aligned = config.settings.enable_prefix_caching and not _caches_every_state(config, mixer)
    if is_aligned and block_size > step_tokens and config.release.needs_a_block_per_step:
        raise InputError(
            f"With prefix caching, vLLM {config.release} needs max_num_batched_tokens "
            f"({step_tokens:,}) to be at least this model's block of {block_size:,} tokens. Raise "
            "it, or turn prefix caching off.",
            field="max_num_batched_tokens",
        )


def _state_bytes(config: VllmConfig, mixer: StateMixer) -> int:
    tp, element_bytes = config.settings.tensor_parallel_size, DTYPE_BYTES[config.settings.dtype]
    usual_dtype = "float32" if config.shape.family == "nemotron_h" else None
    state_dtype = config.shape.state_dtype or usual_dtype
    recurrent_bytes = DTYPE_BYTES["float32"] if state_dtype == "float32" else element_bytes
    return mixer.conv_elements(tp) * element_bytes + mixer.recurrent_elements(tp) * recurrent_bytes


def _state_blocks(config: VllmConfig, mixer: StateMixer) -> int:
    return 2 + _checkpoints(config, mixer) if config.settings.enable_prefix_caching else 1


def _caches_every_state(config: VllmConfig, mixer: StateMixer) -> bool:
    old_mode = config.settings.enable_prefix_caching and not config.release.caches_hybrid_prefixes
    return old_mode and isinstance(mixer, Mamba1 | Mamba2)


def _checkpoints(config: VllmConfig, mixer: StateMixer) -> bool:
    if not config.settings.enable_prefix_caching:
        return False
    if isinstance(mixer, Mamba2):
        return config.release.checkpoints_mamba
    # A delta net's checkpoints come from FlashInfer's prefill kernel, which older cards lack.
    has_kernel = config.release.checkpoints_delta_nets and config.generation >= HOPPER
    return isinstance(mixer, DeltaNet) and has_kernel


def _window(config: VllmConfig, mixer: TokenMixer) -> tuple[int, int]:
    """The most tokens that a window layer holds, and its spare blocks."""
    pp, batches = config.settings.pipeline_parallel_size, 1
    if config.release.counts_batches_in_flight:
        batches = pp + 1 if config.second_runner else max(pp, 2)
    held_tokens = mixer.window_tokens + batches * config.settings.max_num_batched_tokens
    if mixer.kind == "chunked":
        return held_tokens, 0
    # A window counts the newest token, but for Cohere's,
    # which vLLM widens by one. It may start in mid-block.
    return held_tokens - (config.shape.family != "cohere2"), 1
