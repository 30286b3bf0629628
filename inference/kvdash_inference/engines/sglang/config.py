"""What SGLang would run with: the settings, its own flags, and its defaults for the rest."""

from dataclasses import replace
from typing import NamedTuple

from kvdash_inference.capacity.drafting import Drafter, find_drafter
from kvdash_inference.capacity.engine_settings import EngineSettings
from kvdash_inference.capacity.parallel import Parallelism
from kvdash_inference.capacity.settings import Settings
from kvdash_inference.capacity.shape import ModelShape
from kvdash_inference.engines.base import FitRequest
from kvdash_inference.engines.sglang import backends, fraction
from kvdash_inference.engines.sglang.options import LORA_RANK, SglangOptions, read_options
from kvdash_inference.engines.sglang.rejections import reject_invalid
from kvdash_inference.engines.sglang.versions import SglangRelease, find_release
from kvdash_inference.hardware.device import Device

_SPECULATING_REQUESTS, _COMPRESSED_REQUESTS = 48, 256
_LORA_SLOTS = 8
# AITER keeps its workspace outside the static share, which SGLang then cuts, even if it was given.
AITER_SHARE, AITER_SHORT_TOKENS = 0.85, 8192


class SglangConfig(NamedTuple):
    shape: ModelShape
    device: Device
    release: SglangRelease
    settings: EngineSettings
    """As they are typed: the step and the requests are those of all attention groups together."""
    options: SglangOptions
    parallelism: Parallelism
    model_limit: int
    backend: str
    graphs: fraction.Graphs
    static_share: float
    """The fraction that it really applies."""
    is_share_given: bool
    asked_requests: int | None
    """Of one attention group. None where it follows from the pool."""
    draft_tokens: int
    """Those that a step verifies for each request; 0 without speculation."""
    draft_branches: int
    """1 where the drafted tokens are a chain, or there are none."""
    drafter: Drafter | None

    @property
    def attention_ranks(self) -> int:
        return self.parallelism.tensor // self.parallelism.attention_data

    @property
    def expert_slices(self) -> int:
        """Into how many parts each expert is cut."""
        tp = self.parallelism.tensor
        return tp // (self.options.expert_ranks or (tp if self.parallelism.expert else 1))

    @property
    def copies_shared_experts(self) -> bool:
        """Only DeepSeek's code reads the variable that asks for it."""
        is_asked = self.options.copies_shared_experts and (self.shape.has_latent or self.shape.has_compression)
        return is_asked or self.options.all_to_all == "deepep"

    @property
    def chunk_tokens(self) -> int:
        """Of one attention group."""
        return self.settings.max_num_batched_tokens // self.parallelism.attention_data

    @property
    def counts_draft_pool(self) -> bool:
        """Where it does not, the draft's pool is allocated all the same, outside the static share."""
        is_unnamed = self.shape.has_state and not self.settings.spec_model
        return not (self.release.reserves_for_drafts or is_unnamed)

    def limits_tokens_to(self, tokens: int) -> bool:
        """Whether it is `--max-total-tokens`, and not memory, that holds a pool to so many."""
        most = self.options.max_total_tokens
        return most is not None and most - self.settings.block_size < tokens

    @property
    def overlaps_steps(self) -> bool:
        return self.settings.async_scheduling is not False and self.parallelism.pipeline == 1


def resolve_config(request: FitRequest) -> SglangConfig:
    shape, asked, device = request.shape, request.settings, request.device
    release, options = find_release(request.version), read_options(request.flags)
    parallelism = asked.parallelism(request.device_count)
    if options.all_to_all == "deepep":
        parallelism = parallelism._replace(expert=True)
    reject_invalid(request, parallelism, options, release)
    limit = model_limit(request)
    length = asked.max_model_len if isinstance(asked.max_model_len, int) else limit
    dtype = _dtype(asked.dtype, shape, device)
    method, branches = _speculation(asked, shape), _draft_branches(asked, options, shape)
    # It picks the back end before the branches' default.
    may_branch = bool(method) and (branches > 1 or method == "ngram" or not asked.spec_tokens)
    backend = backends.attention_backend(options.attention_backend, shape, device, parallelism.tensor, may_branch)
    settings = EngineSettings.over(
        asked,
        **parallelism.to_settings(),
        max_model_len=length,
        may_clamp=True,
        dtype=dtype,
        kv_cache_dtype=backends.cache_dtype(asked.cache_format, shape, device, dtype, release),
        block_size=backends.page_tokens(asked.block_size, backend, shape, device),
        max_num_batched_tokens=_step_tokens(asked, options, device, release),
        max_loras=(asked.max_loras or _LORA_SLOTS) if asked.enable_lora else None,
        max_lora_rank=_lora_rank(asked, options),
        spec_method=method,
    )
    inputs = fraction.DefaultInputs(shape, device, release, settings, options, backend, asked.max_num_seqs)
    graphs = fraction.default_graphs(inputs)
    typed_share = asked.gpu_memory_utilization or fraction.default_fraction(inputs, graphs)
    is_honoured = options.honours_fraction and asked.gpu_memory_utilization
    is_cut = backend == "aiter" and length > AITER_SHORT_TOKENS and not is_honoured
    return SglangConfig(
        shape,
        device,
        release,
        replace(settings, gpu_memory_utilization=typed_share),
        options,
        parallelism,
        limit,
        backend,
        graphs,
        static_share=typed_share * AITER_SHARE if is_cut else typed_share,
        is_share_given=asked.gpu_memory_utilization is not None,
        asked_requests=_asked_requests(asked, shape, parallelism),
        draft_tokens=_draft_tokens(asked, options, branches),
        draft_branches=branches,
        drafter=find_drafter(method, shape, request.draft),
    )


def model_limit(request: FitRequest) -> int:
    """A scaling's factor counts only where the config names no original length."""
    shape, rope = request.shape, request.shape.rope
    is_scaled = rope and not rope.original_positions and rope.kind != "llama3"
    if rope and rope.tables > 1 and find_release(request.version).reads_rope_by_layer_kind:
        is_scaled = False
    factor = rope.factor if rope and is_scaled else 1
    limit = int((shape.stated_max_len or shape.max_positions) * factor)
    return max(limit, request.settings.raised_model_limit or 0)


def _dtype(asked: str | None, shape: ModelShape, device: Device) -> str:
    """The checkpoint's own, or float16 for a config that says float32 or nothing."""
    if not device.has_bfloat16:
        return "float16"
    if asked not in (None, "auto"):
        return str(asked)
    if shape.dtype in (None, "float32"):
        return "bfloat16" if shape.family.startswith(("gemma", "gpt_oss")) else "float16"
    return str(shape.dtype)


def _step_tokens(asked: Settings, options: SglangOptions, device: Device, release: SglangRelease) -> int:
    if asked.enable_chunked_prefill is False:
        return options.max_prefill_tokens
    return asked.max_num_batched_tokens or fraction.default_chunk(device, release)


def _lora_rank(asked: Settings, options: SglangOptions) -> int | None:
    """None where it is read from the adapters. Without any, SGLang needs one to be named."""
    if not asked.enable_lora:
        return None
    return asked.max_lora_rank or (None if options.has_adapters else LORA_RANK)


def _speculation(asked: Settings, shape: ModelShape) -> str | None:
    """SGLang's EAGLE, or NEXTN, means the model's own heads where it has them."""
    if asked.spec_method in ("eagle", "nextn"):
        return "mtp" if shape.mtp_layers else "eagle"
    return asked.spec_method


def _asked_requests(asked: Settings, shape: ModelShape, parallelism: Parallelism) -> int | None:
    default = _COMPRESSED_REQUESTS if shape.has_compression else asked.spec_method and _SPECULATING_REQUESTS
    requests = asked.max_num_seqs or default
    return max(1, int(requests) // parallelism.attention_data) if requests else None


def _draft_branches(asked: Settings, options: SglangOptions, shape: ModelShape) -> int:
    if asked.spec_method == "ngram":
        return options.ngram_branches
    if asked.spec_method and asked.spec_tokens:
        return options.draft_branches or 1
    is_tree = shape.architecture == "LlamaForCausalLM" and asked.spec_method not in (None, "draft_model")
    return 4 if is_tree else 1


def _draft_tokens(asked: Settings, options: SglangOptions, branches: int) -> int:
    if not asked.spec_method:
        return 0
    if asked.spec_method == "ngram":
        return options.draft_tokens or 12
    if asked.spec_tokens and branches == 1:
        return asked.spec_tokens + 1
    return options.draft_tokens or (8 if branches > 1 else 4)
