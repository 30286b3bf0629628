"""The release in which each sizing rule changed, read from the source of every release."""

from dataclasses import dataclass
from functools import lru_cache

from kvdash_inference.engines.version_numbers import Number, before, dotted, read_number, since
from kvdash_inference.hardware.device import Capability

OLDEST: Number = (0, 5, 1)
NEWEST: Number = (1, 0, 1)


@dataclass(frozen=True)
class SglangRelease:
    """A version of SGLang. One outside the known range follows the nearest known one's rules."""

    number: Number

    lists_a_dict = since(0, 5, 19)
    """Its log lists the arguments as a dict; earlier, as `ServerArgs(...)`."""

    # Defaults
    reserves_by_batch = since(0, 5, 3)
    """The default fraction follows from the chunk and the graphs; earlier, from the card alone."""
    has_prefill_graphs = since(0, 5, 10)
    reserves_for_drafts = before(0, 5, 14)
    """The draft was loaded after the pool, outside the fraction, so the default left it room."""
    reserves_by_role = since(0, 5, 15)
    """Nothing is reserved for graphs that are not captured, and more is for DeepEP."""
    graphs_sparse_prefills = since(0, 5, 13)
    has_breakable_graphs = since(0, 5, 15)
    """Prefill graphs are cut at attention instead of being compiled, which more set-ups allow."""
    graphs_follow_eager = since(0, 5, 14)
    """Turning graphs off turns those of prefills off too."""
    graphs_most_prefills = since(0, 5, 17)
    graphs_latent_prefills = since(0, 5, 18)
    doubles_small_chunks = since(0, 5, 20)
    """Cards of 20 to 35 GiB prefill 4,096 tokens at a time; earlier, 2,048."""
    graphs_follow_requests = since(0, 5, 22)
    """Decode graphs stop at `max_running_requests`."""
    graphs_long_latent_prefills = since(0, 5, 23)
    is_first_major = since(1, 0)
    """Decode graphs also grow to `max_running_requests`, and the fraction is chosen last."""

    reads_rope_by_layer_kind = since(0, 5, 10)
    """Transformers 5 hides the scaling of a model with two kinds of layer, so it stretches nothing."""

    # Pools
    splits_window_pool = since(0, 5, 8)
    """The models that it lists keep their window layers in a second, smaller pool."""
    splits_window_pool_on_blackwell = since(0, 5, 10)
    frees_window_in_prefill = since(0, 5, 11)
    """Earlier, a whole request had to fit the window layers' pool."""
    caps_window_pool = since(0, 5, 14)
    """Without a radix cache, that pool holds just what `max_running_requests` can use."""
    sizes_one_layer_more = before(0, 5, 21)
    """With that pool, a pipeline stage counted the next stage's first layer too."""
    splits_every_window_pool = since(1, 0)
    keeps_coarse_state_by_request = since(0, 5, 15)
    """The state of DeepSeek V4's coarse compressor; earlier, it grew with the window pool."""
    keeps_fine_state_by_page = since(0, 5, 21)
    """That of its fine compressor is kept once a page; earlier, once a window."""
    reads_sidecar_cache_dtype = since(0, 5, 15)
    narrows_index_on_hopper = since(0, 5, 23)
    reserves_for_images = since(0, 5, 18)
    regroups_fp8_experts = since(1, 0)
    """Where a rank's part of an expert cuts a block of scales; earlier, it stopped."""
    tunes_qwen_vl = since(0, 5, 20)
    picks_fp4_kernels = since(0, 5, 19)
    """For DeepSeek V4's experts on Hopper and Blackwell. Its plain kernels keep their scales in float32."""
    splits_state_by_ratio = since(0, 5, 3)
    takes_state_slots = since(0, 5, 7)
    """`max_mamba_cache_size` holds with a radix cache too, and so do speculation and attention groups."""
    fits_slots_without_radix = since(0, 5, 9)
    """Earlier, a model without a radix cache got 512 state slots."""
    solves_for_draft_states = since(0, 5, 13)
    """The states of drafted tokens come out of the state's share; earlier, off the top."""
    tracks_state_in_extra_slots = since(0, 5, 14)
    pads_state_pool = since(0, 5, 17)
    verifies_without_snapshots = since(1, 0)
    """A gated delta net keeps a few vectors for each drafted token, instead of a whole state."""
    stops_drafts_without_extra_slots = since(0, 5, 10)
    """With recurrent state and a radix cache; earlier, it turned that cache off."""

    # What stops it
    limits_window_ratio = since(0, 5, 7)
    stops_slots_without_state = since(0, 5, 21)
    stops_lora_with_drafts = since(0, 5, 5)
    takes_lora_with_heads = since(0, 5, 19)

    # The host tier
    needs_larger_host_tier = before(0, 5, 15)
    """It stopped unless the tier held more than the pools."""
    shrinks_host_tier = since(0, 5, 21)
    """A tier of the default size is cut to what the host has free."""

    @property
    def oldest_card_for_nvfp4(self) -> Capability:
        return (8, 0) if self.number >= (0, 5, 13) else (10, 0)

    @property
    def backends_for_paged_trees(self) -> tuple[str, ...]:
        """Those that verify a tree of drafts where a page has several tokens."""
        first_releases = {"flashinfer": (0,), "fa3": (0, 5, 6), "triton": (0, 5, 13)}
        return tuple(name for name, first in first_releases.items() if self.number >= first)

    def __str__(self) -> str:
        return dotted(self.number)

    @property
    def is_known(self) -> bool:
        return OLDEST[:2] <= self.number[:2] <= NEWEST[:2]


@lru_cache(maxsize=256)
def find_release(version: str | None) -> SglangRelease:
    return SglangRelease(read_number(numbered(version), "SGLang", NEWEST))


def numbered(version: str | None) -> str | None:
    """A build from source calls itself 0.0.0, and is taken for the newest. The first 1.0 known is 1.0.1."""
    if version and version.strip().removeprefix("v") in ("1.0", "1.0.0"):
        return "1.0.1"
    return "latest" if version and version.strip().startswith("0.0.0") else version
