"""What vLLM's profiling run depends on. Checks that differ in budget or cache format share one."""

from typing import NamedTuple

from kvdash_inference.capacity.drafting import Drafter
from kvdash_inference.capacity.dtypes import DTYPE_BYTES
from kvdash_inference.capacity.lora import LoraSlots
from kvdash_inference.capacity.parallel import Parallelism
from kvdash_inference.capacity.shape import ModelShape
from kvdash_inference.capacity.tensors import ExpertSplit
from kvdash_inference.capacity.weights import Loading
from kvdash_inference.engines.vllm.backends import generation
from kvdash_inference.engines.vllm.config import VllmConfig
from kvdash_inference.engines.vllm.options import Options
from kvdash_inference.engines.vllm.versions import Release
from kvdash_inference.hardware.device import Device

_MOST_EXPANDED_TOKENS = 64 * 1024
# Where tensor-parallel ranks each take a part of a step's tokens to the experts, these families
# run their shared expert on that part too, and so cannot divide it.
_COPYING_SHARED_EXPERTS = ("deepseek_", "kimi_", "glm4_moe_lite", "glm_moe_dsa", "llama4", "nemotron_h", "qwen3_")
_FUSING_EXPERTS = ("gpt_oss", "qwen3_5_moe", "qwen3_vl_moe", "gemma4")
# These families take the flags that balance experts, and ignore them.
_NEVER_BALANCED = ("gemma4", "granitemoe", "minimax_m2", "phimoe")
_WITHOUT_VIDEO = ("gemma3", "llama4", "mistral", "ministral")


class ProfilingRun(NamedTuple):
    shape: ModelShape
    device: Device
    release: Release
    options: Options
    second_runner: bool
    is_extensible: bool
    parallelism: Parallelism
    """Of the ranks that work together: data-parallel copies of a dense model do not."""
    loading: Loading
    lora: LoraSlots | None
    drafter: Drafter | None
    drafted_tokens: int
    dtype: str
    quantization: str | None
    step_tokens: int
    sequences: int
    eager: bool
    expanded_tokens: int
    """The cached context that latent attention expands at once; 0 for any other model."""
    indexed_tokens: int
    """The cached context that DeepSeek's indexer scores at once; 0 for any other model."""

    @property
    def element_bytes(self) -> int:
        return DTYPE_BYTES[self.dtype]

    @property
    def generation(self) -> int:
        return generation(self.device)

    @property
    def experts(self) -> ExpertSplit:
        return self.loading.experts(self.parallelism)

    @property
    def has_tower(self) -> bool:
        return self.shape.tower is not None and self.loading.tower != "none"


def profiling_run(config: VllmConfig) -> ProfilingRun:
    settings, parallelism = config.settings, config.settings.parallelism
    wanted_tokens = max(8 * settings.max_model_len, 4 * settings.max_num_seqs * settings.block_size)
    return ProfilingRun(
        shape=config.shape,
        device=config.device,
        release=config.release,
        options=config.options,
        second_runner=config.second_runner,
        is_extensible=config.is_extensible,
        parallelism=parallelism if config.shape.has_experts or parallelism.data == 1 else parallelism._replace(data=1),
        loading=_loading(config, parallelism),
        lora=_lora_slots(config),
        drafter=config.drafter,
        drafted_tokens=settings.spec_tokens or 0,
        dtype=settings.dtype,
        quantization=settings.quantization,
        step_tokens=settings.max_num_batched_tokens,
        sequences=settings.max_num_seqs,
        eager=settings.enforce_eager,
        expanded_tokens=min(wanted_tokens, _MOST_EXPANDED_TOKENS) if config.shape.has_latent else 0,
        indexed_tokens=_indexed_tokens(config),
    )


def _indexed_tokens(config: VllmConfig) -> int:
    shape, length = config.shape, min(config.settings.max_model_len, config.model_limit)
    if not (shape.is_sparse and (shape.has_latent or shape.has_compression)):
        return 0
    is_long = length > 256 * 1024 and config.release.shrinks_index_workspace
    return length * (16 if is_long else 40)


def _loading(config: VllmConfig, parallelism: Parallelism) -> Loading:
    options = config.options
    splits_steps = parallelism.expert and parallelism.data > 1 and parallelism.tensor > 1
    return Loading(
        tower="none" if _is_text_only(config) else "copied" if options.copies_tower else "split",
        tower_on_every_stage=config.release.tower_on_every_stage,
        redundant_experts=0 if config.shape.family.startswith(_NEVER_BALANCED) else options.redundant_experts,
        copies_shared_experts=splits_steps and config.shape.family.startswith(_COPYING_SHARED_EXPERTS),
    )


def _is_text_only(config: VllmConfig) -> bool:
    """A tower goes only when every modality that it serves is off."""
    shape, options = config.shape, config.options
    if config.settings.language_model_only:
        return True
    takes_video = options.takes_video and not shape.family.startswith(_WITHOUT_VIDEO)
    return not (options.takes_images or takes_video)


def _lora_slots(config: VllmConfig) -> LoraSlots | None:
    settings, options = config.settings, config.options
    if not (settings.max_loras and settings.max_lora_rank):
        return None
    family, has_embeddings = config.shape.family, options.lora_embeddings or config.release.adapts_embeddings
    return LoraSlots(
        adapters=settings.max_loras,
        rank=settings.max_lora_rank,
        modules=options.lora_modules,
        has_embeddings=has_embeddings and not family.startswith("gemma"),
        is_sharded=options.shards_loras,
        fuses_experts=family.startswith(_FUSING_EXPERTS),
    )
