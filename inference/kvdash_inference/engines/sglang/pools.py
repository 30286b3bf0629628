"""How SGLang divides a rank's cache among its pools, and which requests they then hold.

Each kind of layer has a pool of its own, sized once by fixed ratios. What one pool does not use
never serves another.
"""

from bisect import bisect_left
from collections import Counter
from math import ceil
from typing import NamedTuple

from kvdash_inference.capacity.layers import Attention, TokenMixer
from kvdash_inference.capacity.rounding import floor_ratio, round_up
from kvdash_inference.engines.sglang import compressed
from kvdash_inference.engines.sglang.cells import TokenCosts, token_bytes
from kvdash_inference.engines.sglang.config import SglangConfig
from kvdash_inference.engines.sglang.state import StatePool, plan_state
from kvdash_inference.engines.sglang.windows import WINDOW_RATIO, has_window_pool, request_tokens, running_tokens

_FEWEST_REQUESTS, _MOST_REQUESTS, _REQUESTS_PER_CONTEXT = 2048, 4096, 512
# Their code does not tell SGLang which layers a pipeline stage has, so each stage's pool covers all.
_UNSTAGED_POOLS = ("Gemma4ForConditionalGeneration", "MiniMaxM2ForCausalLM", "Mistral3ForConditionalGeneration")


class Pools(NamedTuple):
    """Of one attention group."""

    tokens: int = 0
    """What it logs as `max_total_num_tokens`."""
    window_tokens: int = 0
    state_slots: int = 0
    requests: int = 0
    """What it logs as `max_running_requests`."""


class SglangLayout(NamedTuple):
    """For one pipeline stage."""

    config: SglangConfig
    costs: TokenCosts
    state: StatePool | None

    def pools(self, cache_bytes: int) -> Pools:
        """Empty where SGLang would not start."""
        config, costs, page = self.config, self.costs, self.config.settings.block_size
        slots, rest_bytes = self.state.split(cache_bytes) if self.state else (0, cache_bytes)
        tokens = int((rest_bytes - costs.fixed_bytes) // costs.cell_bytes)
        tokens = min(tokens, config.options.max_total_tokens or tokens) // page * page
        window_tokens = costs.fixed_window_tokens or int(tokens * costs.window_ratio) // page * page
        by_context = int(tokens / config.settings.max_model_len * _REQUESTS_PER_CONTEXT)
        requests = config.asked_requests or max(_FEWEST_REQUESTS, min(by_context, _MOST_REQUESTS))
        requests = min(requests, tokens // 2)
        if self.state:
            requests = min(requests, slots // self.state.slots_per_request)
        has_room_for_window = not costs.window_bytes or window_tokens > config.shape.window_tokens + page
        return Pools(tokens, window_tokens, slots, requests) if requests > 0 and has_room_for_window else Pools()

    def longest_request(self, pools: Pools) -> int:
        """The scheduler keeps a page and a token free."""
        tokens = pools.tokens
        if self.costs.window_bytes and pools.window_tokens < self._least_window_tokens(tokens):
            tokens = min(tokens, pools.window_tokens)
        return max(0, tokens - self.config.settings.block_size - 1)

    def concurrency(self, pools: Pools, length: int) -> float:
        """Requests of that length that every pool holds at once."""
        counts = [floor_ratio(pools.tokens, round_up(length, self.config.settings.block_size))]
        if self.costs.window_bytes:
            counts.append(floor_ratio(pools.window_tokens, request_tokens(self.config, length)))
        if self.state:
            counts.append(pools.state_slots // self.state.slots_per_request)
        return min(counts)

    def needed_bytes(self, length: int) -> int:
        """The smallest cache, divided as SGLang divides it, that holds one such request."""
        costs, page = self.costs, self.config.settings.block_size
        tokens = round_up(length + page + 1, page)
        if costs.window_ratio:
            tokens = max(tokens, ceil((self._least_window_tokens(tokens) + page) / costs.window_ratio))
        size_bytes = ceil(costs.fixed_bytes + tokens * costs.cell_bytes)
        return self.state.cache_leaving(size_bytes) if self.state else size_bytes

    def cache_holding(self, tokens: int) -> int:
        """The smallest cache whose main pool has so many tokens."""
        sizes = range(2 * self.needed_bytes(tokens))
        return bisect_left(sizes, tokens, key=lambda size_bytes: self.pools(size_bytes).tokens)

    def _least_window_tokens(self, length: int) -> int:
        """A long prompt passes through the window pool a chunk at a time."""
        config = self.config
        if not (config.release.frees_window_in_prefill and config.settings.enable_chunked_prefill):
            return length
        return min(length, running_tokens(config, requests=1))


def plan_pools(config: SglangConfig, layers: range) -> SglangLayout | None:
    """None for a stage none of whose layers caches tokens."""
    shape = config.shape
    stop = layers.stop + (config.release.sizes_one_layer_more and has_window_pool(config))
    own = slice(None) if shape.architecture in _UNSTAGED_POOLS else slice(layers.start, stop)
    costs = compressed.token_costs(config, shape.layers[own]) if shape.has_compression else _token_costs(config, own)
    return SglangLayout(config, costs, plan_state(config)) if costs.cell_bytes else None


def _token_costs(config: SglangConfig, layers: slice) -> TokenCosts:
    full: list[int] = []
    window: list[int] = []
    for place, count in Counter(config.shape.layer_order[layers]).items():
        if isinstance(mixer := config.shape.distinct_layers[place].mixer, TokenMixer):
            is_window = isinstance(mixer, Attention) and mixer.window_tokens
            (window if is_window else full).extend([token_bytes(config, mixer)] * count)
    if not has_window_pool(config):
        # One pool, in which every layer has the rows of a full one.
        full, window = full + [max(full, default=size_bytes) for size_bytes in window], []
    full_bytes, window_bytes = sum(full) + _draft_bytes(config, full), sum(window)
    if not full:
        return TokenCosts(window_bytes)
    if not window:
        return TokenCosts(full_bytes)
    settings, requests = config.settings, config.asked_requests
    is_capped = config.release.caps_window_pool and settings.enable_chunked_prefill
    if is_capped and requests and not settings.enable_prefix_caching:
        tokens = round_up(running_tokens(config, requests), settings.block_size)
        return TokenCosts(full_bytes, window_bytes, fixed_window_tokens=tokens)
    return TokenCosts(full_bytes, window_bytes, config.options.window_ratio or WINDOW_RATIO)


def _draft_bytes(config: SglangConfig, own: list[int]) -> int:
    """It takes each of a draft's layers to cache as much as one of the model's, whatever it does."""
    if config.drafter is None or not config.counts_draft_pool or not own:
        return 0
    layers = sum(isinstance(layer.mixer, TokenMixer) for layer in config.drafter.layers)
    return layers * max(own)
