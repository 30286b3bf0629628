"""The pool of recurrent state. SGLang takes it out of the cache first, as a number of slots."""

from math import ceil
from typing import NamedTuple

from kvdash_inference.capacity.dtypes import DTYPE_BYTES, STATE_DTYPE
from kvdash_inference.capacity.layers import DeltaNet, ShortConv, StateMixer
from kvdash_inference.engines.sglang.config import SglangConfig
from kvdash_inference.engines.sglang.weights import stage_layers

_CONV_BYTES = DTYPE_BYTES["bfloat16"]
# With a radix cache, a request holds its own state and those that it shares or leaves behind.
_CACHING_SLOTS = 3
_OLD_DEFAULT_SLOTS = 512


class StatePool(NamedTuple):
    config: SglangConfig
    slot_bytes: int
    scratch_bytes: int
    """What one running request needs to verify its drafted tokens."""
    slots_per_request: int
    given_slots: int | None
    """None where the pool is a share of the cache."""

    def split(self, cache_bytes: int) -> tuple[int, int]:
        """The slots, and the bytes that are left for tokens."""
        slots = self.given_slots if self.given_slots is not None else self._slots_in(cache_bytes)
        return slots, cache_bytes - self._bytes_of(slots)

    def cache_leaving(self, token_bytes: int) -> int:
        """The smallest cache that leaves so much for tokens, and runs one request."""
        if self.given_slots is not None:
            return token_bytes + self._bytes_of(self.given_slots)
        ratio = self.config.options.state_ratio
        least_bytes = self._bytes_of(self.slots_per_request + 1) + 2 * self._snapshot_bytes
        return ceil(max(token_bytes, least_bytes / ratio) * (1 + ratio))

    @property
    def _snapshot_bytes(self) -> int:
        return self.slot_bytes * self.config.draft_tokens

    @property
    def _padding(self) -> int:
        return int(self.config.release.pads_state_pool)

    def _running(self, slots: int) -> int:
        requests = self.config.asked_requests or 0
        return (
            min(requests, slots // self.slots_per_request) if self.config.release.solves_for_draft_states else requests
        )

    def _bytes_of(self, slots: int) -> int:
        scratch_bytes = (self._running(slots) + self._padding) * self.scratch_bytes
        return (slots + self._padding) * self.slot_bytes + scratch_bytes

    def _slots_in(self, cache_bytes: int) -> int:
        config, slot_bytes, each = self.config, self.slot_bytes, self.slots_per_request
        ratio, snapshot_bytes = config.options.state_ratio, self._snapshot_bytes
        if not config.release.solves_for_draft_states:
            return int((cache_bytes - self._bytes_of(0)) * ratio / (1 + ratio) // slot_bytes)
        share_bytes = cache_bytes * ratio / (1 + ratio) - self._padding * (slot_bytes + snapshot_bytes)
        slots = int(share_bytes // (slot_bytes + snapshot_bytes / each))
        # The share was priced with whole snapshots. What a smaller scratch saves runs more requests.
        running = self._running(slots)
        saved_bytes = (running + 1) * (snapshot_bytes - self.scratch_bytes)
        more = min((config.asked_requests or 0) - running, saved_bytes // (each * slot_bytes + self.scratch_bytes))
        return max(slots, each * (running + more))


def plan_state(config: SglangConfig) -> StatePool | None:
    if not config.shape.has_state:
        return None
    mixers = [layer.mixer for layer in config.shape.layers]
    stages = stage_layers(len(mixers), config.parallelism.pipeline)
    # Every stage takes the size of the fullest, so that all have the same slots.
    count = max(sum(isinstance(mixers[n], StateMixer) for n in stage) for stage in stages)
    slot_bytes, scratch_bytes = _layer_bytes(config, next(each for each in mixers if isinstance(each, StateMixer)))
    per_request = _slots_per_request(config)
    return StatePool(config, count * slot_bytes, count * scratch_bytes, per_request, _given_slots(config))


def _layer_bytes(config: SglangConfig, mixer: StateMixer) -> tuple[int, int]:
    """Of one layer: a slot, and a request's scratch."""
    tp, drafts, asked = config.attention_ranks, config.draft_tokens, config.settings.mamba_ssm_cache_dtype
    dtype = asked if asked and asked != "auto" else config.shape.state_dtype or STATE_DTYPE
    slot_bytes = mixer.conv_elements(tp) * _CONV_BYTES + mixer.recurrent_elements(tp) * DTYPE_BYTES[dtype]
    is_chain = config.draft_branches == 1 and config.settings.spec_method != "ngram"
    replays = config.release.verifies_without_snapshots and is_chain
    if not (drafts and replays and isinstance(mixer, DeltaNet) and not mixer.decay_rank):
        return slot_bytes, drafts * slot_bytes
    conv_bytes = mixer.conv_channels(tp) * (drafts + mixer.conv_kernel - 2) * _CONV_BYTES
    vector_elements = mixer.value_heads // tp * (mixer.value_dim + mixer.key_dim + 1)
    return slot_bytes, conv_bytes + drafts * vector_elements * DTYPE_BYTES["float32"]


def state_strategy(config: SglangConfig) -> str:
    """How the radix cache keeps states."""
    if config.options.state_strategy != "auto":
        return config.options.state_strategy
    wants_buffer = config.settings.async_scheduling is not False or config.settings.block_size > 1
    is_tracked = config.release.tracks_state_in_extra_slots and wants_buffer and can_track_state(config)
    return "extra_buffer" if is_tracked else "no_buffer"


def can_track_state(config: SglangConfig) -> bool:
    return config.shape.has_state and not any(isinstance(mixer, ShortConv) for mixer in config.shape.mixers)


def _slots_per_request(config: SglangConfig) -> int:
    if not config.settings.enable_prefix_caching:
        return 1
    tracking = {"no_buffer": 0, "extra_buffer_lazy": 1, "extra_buffer": 2 if config.overlaps_steps else 1}
    return _CACHING_SLOTS + tracking[state_strategy(config)]


def _given_slots(config: SglangConfig) -> int | None:
    caches, release = config.settings.enable_prefix_caching, config.release
    if config.options.state_slots and (release.takes_state_slots or not caches):
        return config.options.state_slots // config.parallelism.attention_data
    if caches:
        return None
    return config.asked_requests or (None if release.fits_slots_without_radix else _OLD_DEFAULT_SLOTS)
