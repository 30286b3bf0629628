"""The release in which each sizing rule changed, read from the source of every minor release."""

from dataclasses import dataclass
from functools import lru_cache

from kvdash_inference.engines.version_numbers import Number, before, dotted, read_number, since
from kvdash_inference.hardware.device import Capability

OLDEST: Number = (0, 19, 0)
NEWEST: Number = (0, 36, 0)
MEASURED: Number = (0, 19, 0)


@dataclass(frozen=True)
class Release:
    """A version of vLLM. One outside the known range follows the nearest known one's rules."""

    number: Number

    is_first_engine = before(0, 8)
    """Far older than the known releases. It profiled up to 32K tokens of a prompt in one step."""
    sorts_logits = before(0, 17)
    """Older than the known releases, but common in logs. Its sampler took thrice the memory."""
    has_small_graphs = since(0, 20)
    """Graphs took a quarter less in starts of 0.26 than of 0.19. Since when is not known."""
    batches_experts_by_step = since(0, 20)
    """The batched all-to-all back ends lower the default step; earlier, they cut it into chunks."""
    aligns_state_to_block_size = since(0, 20)
    """A hybrid's block grows in steps of `block_size`; earlier, in steps of 16."""
    needs_a_block_per_sequence = since(0, 20)
    """A hybrid with fewer blocks than `max_num_seqs` is refused; earlier, it had fewer graphs."""
    reports_tokens_by_concurrency = since(0, 20, 1)
    """The logged cache size is concurrency x length; earlier, blocks / groups x block size."""
    keeps_windows_with_host_cache = since(0, 22)
    """Earlier, `kv_offloading_size` turned the hybrid manager off, so windows saved nothing."""
    fits_a_video_in_a_step = since(0, 22)
    """The default step grows to hold Gemma 4's longest video, whose tokens see each other."""
    pads_blackwell_experts = since(0, 24)
    has_workstation_sparse_attention = since(0, 24)
    """DeepSeek's sparse attention runs on compute capability 12 too."""
    estimates_rocm_graphs = since(0, 26)
    counts_batches_in_flight = since(0, 26)
    """A window keeps the tokens of every batch under way; earlier, those of one."""
    copies_logits = before(0, 26)
    """The second model runner made a float32 copy of the logits even where nothing changed them."""
    needs_a_block_per_step = before(0, 27)
    """A hybrid that caches prefixes had to fit a whole block into one step."""
    packs_pages_tightly = since(0, 27)
    """A block of DeepSeek V4 is as large as its largest group; earlier, a few percent larger."""
    aligns_latent_hybrids = since(0, 27)
    """A hybrid with latent attention grows its block in steps of at least 128."""
    counts_allocator_slack = since(0, 27)
    """All that the process holds comes out of the budget: the runner's buffers, and torch's slack."""
    caches_hybrid_prefixes = since(0, 28)
    """Hybrids cache prefixes by default too, and keep a few states instead of one a block."""
    has_blackwell_defaults = since(0, 28)
    """Cards of 160 GiB batch twice the tokens, and data-centre Blackwell captures larger graphs."""
    sets_null_block_aside = since(0, 29)
    checkpoints_kimis_state = since(0, 29)
    regroups_fp8_experts = since(0, 29)
    """Where a rank's share of an expert cuts a block of scales, it regroups; earlier, it stopped."""
    scales_yarn_length = before(0, 30)
    """The model's limit under YaRN is the original length x the factor."""
    has_flashinfer_sparse_hopper = since(0, 30)
    """FlashInfer has DeepSeek's sparse attention for Hopper, as the last choice."""
    checkpoints_mamba = since(0, 32)
    """With prefix caching, Mamba-2 state takes one more block, for a checkpoint in mid-prefill."""
    caches_glm_in_fp8 = since(0, 32)
    """On data-centre Blackwell, GLM-5's cache is in fp8 unless another type is named."""
    shrinks_index_workspace = since(0, 32)
    """Past 256K tokens an indexer gathers 16 times the length at once; earlier, always 40 times."""
    checkpoints_delta_nets = since(0, 33)
    profiles_sampling_options = since(0, 33)
    """The second model runner profiles its float32 logits; earlier, only the warm-up had them."""
    needs_matching_cache = since(0, 33)
    """A cache of 16 bits must have the model's own type."""
    has_extensible_cache = since(0, 34)
    """By default the cache is sized after the warm-up, from what is then free."""
    has_long_blocks = since(0, 34)
    """The default block holds 64 tokens; earlier, 16."""
    tower_on_every_stage = before(0, 34)
    clamps_to_draft = since(0, 34)
    """The length is lowered to a draft model's limit; earlier, longer requests went undrafted."""
    tables_are_weights = before(0, 34)
    """Where kvdash lists RoPE tables: with the weights, as these logs did, or with the overhead."""
    pads_hopper_experts = since(0, 35)
    flashinfer_masks_images = since(0, 35)
    checkpoints_all_state = since(0, 35)
    """Short convolutions take a checkpoint block too, and so do delta nets on any card."""
    adapts_embeddings = before(0, 35)
    """LoRA slots covered the embedding and the output layer without being asked."""
    captures_long_prefills = since(0, 35)
    """On data-centre Blackwell."""
    aligns_state_to_draft = since(0, 35)
    """A hybrid's state is padded to the drafter's page, where that is larger than the model's."""
    holds_decode_state = since(0, 36)
    """Under context parallelism, cached state takes one more block."""

    def __str__(self) -> str:
        return dotted(self.number)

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
    return Release(read_number(version, "vLLM", NEWEST))
