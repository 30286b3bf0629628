"""The release in which each sizing rule changed, read from the source of every minor release."""

import re
from dataclasses import dataclass
from functools import cached_property, lru_cache

from kvdash_inference.errors import InputError
from kvdash_inference.hardware.device import Capability

Number = tuple[int, int, int]

OLDEST: Number = (0, 19, 0)
NEWEST: Number = (0, 36, 0)
MEASURED: Number = (0, 19, 0)

_VERSION = re.compile(r"v?(\d{1,3})\.(\d{1,3})(?:\.(\d{1,3}))?(?:[a-z.+-][\w.+-]{0,60})?", re.ASCII)


def _since(*number: int) -> "cached_property[bool]":
    return cached_property(lambda release: release.number >= number)


def _before(*number: int) -> "cached_property[bool]":
    return cached_property(lambda release: release.number < number)


@dataclass(frozen=True)
class Release:
    """A version of vLLM. One outside the known range follows the nearest known one's rules."""

    number: Number

    is_first_engine = _before(0, 8)
    """Far older than the known releases. It profiled up to 32K tokens of a prompt in one step."""
    sorts_logits = _before(0, 17)
    """Older than the known releases, but common in logs. Its sampler took thrice the memory."""
    has_small_graphs = _since(0, 20)
    """Graphs took a quarter less in starts of 0.26 than of 0.19. Since when is not known."""
    batches_experts_by_step = _since(0, 20)
    """The batched all-to-all back ends lower the default step; earlier, they cut it into chunks."""
    aligns_state_to_block_size = _since(0, 20)
    """A hybrid's block grows in steps of `block_size`; earlier, in steps of 16."""
    needs_a_block_per_sequence = _since(0, 20)
    """A hybrid with fewer blocks than `max_num_seqs` is refused; earlier, it had fewer graphs."""
    reports_tokens_by_concurrency = _since(0, 20, 1)
    """The logged cache size is concurrency x length; earlier, blocks / groups x block size."""
    keeps_windows_with_host_cache = _since(0, 22)
    """Earlier, `kv_offloading_size` turned the hybrid manager off, so windows saved nothing."""
    fits_a_video_in_a_step = _since(0, 22)
    """The default step grows to hold Gemma 4's longest video, whose tokens see each other."""
    pads_blackwell_experts = _since(0, 24)
    has_workstation_sparse_attention = _since(0, 24)
    """DeepSeek's sparse attention runs on compute capability 12 too."""
    estimates_rocm_graphs = _since(0, 26)
    counts_batches_in_flight = _since(0, 26)
    """A window keeps the tokens of every batch under way; earlier, those of one."""
    copies_logits = _before(0, 26)
    """The second model runner made a float32 copy of the logits even where nothing changed them."""
    needs_a_block_per_step = _before(0, 27)
    """A hybrid that caches prefixes had to fit a whole block into one step."""
    packs_pages_tightly = _since(0, 27)
    """A block of DeepSeek V4 is as large as its largest group; earlier, a few percent larger."""
    aligns_latent_hybrids = _since(0, 27)
    """A hybrid with latent attention grows its block in steps of at least 128."""
    counts_allocator_slack = _since(0, 27)
    """All that the process holds comes out of the budget: the runner's buffers, and torch's slack."""
    caches_hybrid_prefixes = _since(0, 28)
    """Hybrids cache prefixes by default too, and keep a few states instead of one a block."""
    has_blackwell_defaults = _since(0, 28)
    """Cards of 160 GiB batch twice the tokens, and data-centre Blackwell captures larger graphs."""
    sets_null_block_aside = _since(0, 29)
    checkpoints_kimis_state = _since(0, 29)
    regroups_fp8_experts = _since(0, 29)
    """Where a rank's share of an expert cuts a block of scales, it regroups; earlier, it stopped."""
    scales_yarn_length = _before(0, 30)
    """The model's limit under YaRN is the original length x the factor."""
    checkpoints_mamba = _since(0, 32)
    """With prefix caching, Mamba-2 state takes one more block, for a checkpoint in mid-prefill."""
    caches_glm_in_fp8 = _since(0, 32)
    """On data-centre Blackwell, GLM-5's cache is in fp8 unless another type is named."""
    shrinks_index_workspace = _since(0, 32)
    """Past 256K tokens an indexer gathers 16 times the length at once; earlier, always 40 times."""
    checkpoints_delta_nets = _since(0, 33)
    profiles_sampling_options = _since(0, 33)
    """The second model runner profiles its float32 logits; earlier, only the warm-up had them."""
    has_extensible_cache = _since(0, 34)
    """By default the cache is sized after the warm-up, from what is then free."""
    has_long_blocks = _since(0, 34)
    """The default block holds 64 tokens; earlier, 16."""
    tower_on_every_stage = _before(0, 34)
    clamps_to_draft = _since(0, 34)
    """The length is lowered to a draft model's limit; earlier, longer requests went undrafted."""
    tables_are_weights = _before(0, 34)
    """Where kvdash lists RoPE tables: with the weights, as these logs did, or with the overhead."""
    pads_hopper_experts = _since(0, 35)
    flashinfer_masks_images = _since(0, 35)
    checkpoints_all_state = _since(0, 35)
    """Short convolutions take a checkpoint block too, and so do delta nets on any card."""
    adapts_embeddings = _before(0, 35)
    """LoRA slots covered the embedding and the output layer without being asked."""
    captures_long_prefills = _since(0, 35)
    """On data-centre Blackwell."""
    aligns_state_to_draft = _since(0, 35)
    """A hybrid's state is padded to the drafter's page, where that is larger than the model's."""
    holds_decode_state = _since(0, 36)
    """Under context parallelism, cached state takes one more block."""

    def __str__(self) -> str:
        return ".".join(map(str, self.number))

    @property
    def is_known(self) -> bool:
        return OLDEST[:2] <= self.number[:2] <= NEWEST[:2]

    @property
    def is_measured(self) -> bool:
        return self.number[:2] == MEASURED[:2]

    @property
    def profiles_compilation(self) -> bool:
        """A first start times its compiled kernels while it profiles. Since when is not known."""
        return OLDEST <= self.number < (0, 36)

    @property
    def default_utilization(self) -> float:
        """Without the extensible cache, whose default is all of the card."""
        return 0.92 if self.number >= (0, 20) else 0.9

    @property
    def rocm_margin_gib(self) -> int:
        """What the extensible cache leaves free at least, for kernels that map their scratch late."""
        return 2 if self.number >= (0, 36) else 3

    @property
    def oldest_card_for_flashinfer(self) -> Capability:
        return (8, 0) if self.number >= (0, 24) else (7, 5)

    @property
    def oldest_card_for_nvfp4_cache(self) -> Capability:
        return (8, 0) if self.number >= (0, 32) else (10, 0)

    @property
    def oldest_card_for_modelopt(self) -> Capability:
        """For its FP8 checkpoints."""
        return (8, 0) if self.number >= (0, 27) else (8, 9)

    def uses_second_runner(self, model_type: str, *, experts: bool, hybrid: bool, quantised: bool) -> bool:
        """Model Runner V2, whose sampler is leaner, became the default family by family."""
        if self.number >= (0, 29):
            return True
        early_experts = model_type in ("deepseek_v2", "qwen2_moe", "granitemoe")
        if self.number >= (0, 25):
            return not hybrid and (early_experts or not experts)
        if self.number >= (0, 24):
            return early_experts or model_type in ("qwen3", "llama", "mistral")
        if self.number >= (0, 23):
            return not quantised and model_type in ("qwen3", "llama", "mistral")
        return self.number >= (0, 22) and not quantised and model_type == "qwen3"

    def second_runner_drafts_by(self, method: str | None) -> bool:
        first = {"draft_model": (0, 31), "ngram": (0, 32), "suffix": (0, 34)}
        return self.number >= first.get(method or "", (0,))

    def schedules_ahead_with(self, method: str | None) -> bool:
        """Whether asynchronous scheduling stays on by default under a speculative method."""
        first = {"draft_model": (0, 28), "ngram": (0, 33), "suffix": (0, 33)}
        return self.number >= first.get(method or "", (0,))

    def deducts_graphs(self, *, second_runner: bool) -> bool:
        """CUDA graphs come out of the budget. The second runner estimated them as zero at first."""
        return self.number >= ((0, 29) if second_runner else (0, 20))


@lru_cache(maxsize=256)
def find_release(version: str | None) -> Release:
    """The release that `0.19`, `v0.21.0` or `0.26.1rc1.dev608` names; by default the newest."""
    text = (version or "latest").strip().lower()
    if text == "latest":
        return Release(NEWEST)
    match = _VERSION.fullmatch(text)
    if match is None:
        message = f"{text[:80]!r} is not a version of vLLM. Give one such as {Release(NEWEST)}."
        raise InputError(message, field="engine_version")
    major, minor, patch = match.groups("0")
    return Release((int(major), int(minor), int(patch)))
