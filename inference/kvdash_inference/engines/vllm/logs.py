"""vLLM's start-up lines, from 0.2 on. Its "GB" is GiB."""

from collections.abc import Iterator

from kvdash_inference.capacity.result import Notice
from kvdash_inference.capacity.settings import given_cache
from kvdash_inference.engines.vllm import log_remedies
from kvdash_inference.engines.vllm.options import read_options
from kvdash_inference.engines.vllm.syntax import find_syntax
from kvdash_inference.engines.vllm.versions import find_release
from kvdash_inference.logs.lines import Line, Phase
from kvdash_inference.logs.log_format import LogFormat, MemoryFraction
from kvdash_inference.logs.startup_log import StartupLog

_LAUNCH = (
    Line("vLLM API server version {engine_version}", Phase.LAUNCH),
    Line("█ version {engine_version}", Phase.LAUNCH),
    Line("█ model {model}", Phase.LAUNCH),
    Line("non-default args", Phase.LAUNCH, lists="asked"),
    Line("args: Namespace", Phase.LAUNCH, lists="all"),
    Line("LLM engine [(v{engine_version}...|]with config", Phase.LAUNCH, lists="resolved"),
    Line("LLM engine (v{engine_version}", Phase.LAUNCH),
    Line("Using max model len {max_model_len}"),
    Line("User-specified max_model_len ({max_model_len})"),
    Line("VLLM_ALLOW_LONG_MAX_MODEL_LEN must be used with extreme caution", tag="long_length_allowed"),
    Line("Chunked prefill is enabled with max_num_batched_tokens={max_num_batched_tokens}"),
    Line("Starting to load model {model}", stage="loading"),
    Line("Loading model from scratch", stage="loading"),
    Line("Encoder cache will be initialized with a budget", tag="has_tower"),
    Line("Starting profile run for multi-modal models", tag="has_tower"),
    Line("Using 'pin_memory=False' as WSL is detected", tag="wsl"),
)
_MEMORY = (
    Line("Loading model weights took {weights_gib}", Phase.WEIGHTS),
    Line("Model loading took {weights_gib}", Phase.WEIGHTS),
    Line("Memory profiling results: total_gpu_memory={gpu_total_gib}"),
    Line(
        "non_torch_memory={non_torch_gib} kv_cache_size={kv_available_gib}"
        " [gpu_memory_utilization={gpu_memory_utilization}|]",
        Phase.BUDGET,
    ),
    Line("can use total_gpu_memory ({gpu_total_gib}) [x|×|] gpu_memory_utilization ({gpu_memory_utilization})"),
    Line("model weights take {weights_gib}"),
    Line("non_torch_memory takes {non_torch_gib}", is_searched=False),
    Line("activation peak memory takes {activation_gib}"),
    Line("reserved for KV Cache is {kv_available_gib}", Phase.BUDGET),
    Line("Available KV cache memory: {kv_available_gib}", Phase.BUDGET),
    Line("reserved {kv_available_gib} memory for KV Cache as specified by", Phase.BUDGET, tag="cache_size_given"),
    Line("Free memory on device [cuda:{_index}|]({gpu_free_gib:bare}/{gpu_total_gib}) on startup"),
    Line("Desired GPU memory utilization is ({gpu_memory_utilization},"),
    Line("Actual usage is {weights_gib} for weight", is_searched=False),
    Line("{activation_gib} for peak activation"),
    Line("{non_torch_gib} for non-torch memory", is_searched=False),
    Line("Current kv cache memory in use is {kv_available_gib}"),
    Line("memory snapshot: ...total_memory={gpu_total_gib}"),
    Line("The current --gpu-memory-utilization={gpu_memory_utilization} is equivalent to", tag="graphs_deducted"),
    Line("increase --gpu-memory-utilization from {gpu_memory_utilization} to"),
    Line("Graph capturing finished in {_seconds} secs[, took {cuda_graph_gib}|]", stage="warm_up"),
    Line("Capturing [cudagraphs for decoding|the model for CUDA graphs]", stage="graphs", is_searched=False),
    Line("CUDA graph pool memory: {cuda_graph_gib} (actual)"),
    Line("Estimated CUDA graph memory: {cuda_graph_estimate_gib}"),
    Line("Setting attention block size to {attention_block_tokens} tokens"),
    Line("Padding mamba page size by {state_padding_fraction}%"),
    Line("padding layers, may waste at most {layer_padding_fraction}%", tag="layers_padded"),
    Line(
        "of torch reservation growth); {num_blocks} KV cache blocks ({kv_available_gib}) fit within",
        tag="sized_after_warm_up",
    ),
    Line("the model, its activations, CUDA graphs and warmup", tag="sized_after_warm_up"),
    Line("with the extensible KV cache it defaults to", tag="extensible_cache"),
    Line("The extensible KV cache already takes all", tag="extensible_cache"),
    Line("Hybrid KV cache manager is disabled", tag="hybrid_manager_off"),
)
_POOL = (
    Line("[GPU|CUDA] blocks: {num_blocks}", Phase.POOL),
    Line("Overriding num_gpu_blocks={_blocks} with"),  # the graph estimate's scratch cache, and no pool
    Line("initialization after num_gpu_blocks is: {num_blocks}"),
    Line("GPU KV cache size: {kv_tokens} tokens", Phase.POOL),
    Line("Maximum concurrency for {max_model_len} tokens per request: {max_concurrency} [x|×]", Phase.POOL),
    Line("init engine (profile, create kv cache, warmup model) took", Phase.WARM),
    Line("Starting vLLM [API|] server [{_index}|] on", Phase.WARM),
    Line("vLLM API server ready", Phase.READY),
    Line("Avg prompt throughput", Phase.READY),
    Line("Shutting down FastAPI HTTP server", tag="asked_to_stop", is_searched=False),
)
_TOO_SMALL = "kv_cache_too_small"
_FAILURES = (
    Line("max seq len ({max_model_len})", is_searched=False),
    Line(
        "number of tokens that can be stored in [the|] KV cache [({kv_tokens})|]",
        cause=_TOO_SMALL,
        tag="chunks_only_past_32k",
    ),
    Line("To serve at least one request with", cause=_TOO_SMALL),
    Line("{kv_needed_gib} [of|] KV cache is needed", cause=_TOO_SMALL),
    Line("larger than [the|] available KV cache memory ({kv_available_gib})", cause=_TOO_SMALL),
    Line("maximum model length is {longest_model_len}", cause=_TOO_SMALL),
    Line("Cannot auto-fit max_model_len", cause="no_memory_for_cache"),
    Line("No available memory for the cache blocks", cause="no_memory_for_cache"),
    Line("is less than desired GPU memory utilization [({gpu_memory_utilization},|]", cause="device_memory_in_use"),
    Line("Error in memory profiling. Initial free memory", cause="device_memory_in_use"),
    Line(
        "out of memory occurred when warming up [sampler|pooler] [with {max_num_seqs} dummy|]",
        cause="out_of_memory",
        tag="warming_sampler",
    ),
    Line("Failed to load model - not enough GPU memory", cause="out_of_memory", stage="loading"),
    Line("LoRA rank {lora_rank} is greater than max_lora_rank {max_lora_rank}", cause="lora_rank_too_large"),
    Line(
        "max_num_seqs ({max_num_seqs}) exceeds available Mamba cache blocks ({state_blocks})",
        cause=_TOO_SMALL,
        tag="too_few_state_blocks",
    ),
    Line(
        "attention heads ({undivided}) must be divisible by tensor parallel size [({tensor_parallel_size})|]",
        cause="parallel_size_invalid",
    ),
    Line("is not aligned with the quantized weight shape", cause="parallel_size_invalid", tag="groups_cut"),
    Line("is not divisible by weight quantization block", cause="parallel_size_invalid", tag="groups_cut"),
    Line("Pipeline parallelism is not supported for this model", cause="parallel_size_invalid"),
    Line(
        "is larger than the number of available GPUs [({visible_gpus})|]",
        cause="parallel_size_invalid",
        tag="too_few_devices",
    ),
    Line(
        "required GPUs exceeds the total number of available",
        cause="parallel_size_invalid",
        fatal=False,
        tag="too_few_devices",
    ),
    Line("Failed to infer device type", cause="no_visible_device"),
    Line("Device string must not be empty", cause="no_visible_device"),
    Line("CUDA_VISIBLE_DEVICES is set to empty string", cause="no_visible_device"),
    Line("Current node has no GPU available", cause="no_visible_device"),
    Line("Bfloat16 is only supported on GPUs with compute capability", cause="other", tag="no_bfloat16"),
    Line("FP8 KV cache is not supported by the Triton", cause="other", tag="no_fp8"),
    Line("type fp8e4nv not supported in this architecture", cause="other", tag="no_fp8"),
    Line("is not supported for the current GPU. Minimum capability", cause="other", tag="card_too_old"),
    Line("In Mamba cache align mode, block_size ({least_step_tokens}) must be", cause="other", tag="step_too_small"),
    Line("but max_tokens_per_mm_item ({least_step_tokens}) is larger than", cause="other", tag="step_too_small"),
    Line("be greater than or equal to max_num_seqs ({least_step_tokens})", cause="other", tag="step_too_small"),
    Line("is smaller than max_model_len ({least_step_tokens}). This", cause="other", tag="step_below_length"),
    Line("does not support float16. Reason", cause="other", tag="no_float16"),
    Line("ValueError: Too large swap space", cause="host_out_of_memory", tag="swap_too_large"),
    Line("Timed out waiting for engine core processes to start", cause="other", tag="slow_start"),
    Line(
        "validation error[s|] for [Vllm|Model|Scheduler|Cache|Parallel|Speculative|LoRA]Config",
        cause="other",
        tag="settings_refused",
    ),
    Line("EngineCore failed to start", cause="other"),
    Line("WorkerProc failed to start", cause="other"),
    Line("Engine core initialization failed", cause="other"),
    Line("Engine process failed to start", cause="other"),
    Line("EngineCore encountered a fatal error", cause="other", tag="engine_died", stage="serving"),
    Line("EngineCore encountered an issue. See stack trace", cause="other", tag="engine_died", stage="serving"),
    Line("is already dead, terminating server process", cause="other", tag="engine_died", stage="serving"),
    Line("Background loop has errored already", cause="other", tag="engine_died", stage="serving"),
    Line("Engine iteration timed out. This should never", cause="other", tag="hung", stage="serving"),
    Line("TimeoutError: RPC call to ...timed out", cause="other", tag="hung"),
    Line("Worker proc ...died unexpectedly", cause="other", tag="process_lost"),
)

# A full listing shows the defaults too, which change by version, so only these are taken.
_DEFAULT_FLAGS = {
    "host": None,
    "port": 8000,
    "served_model_name": None,
    "tool_call_parser": None,
    "reasoning_parser": None,
    "enable_auto_tool_choice": False,
    "enable_lora": False,
    "max_loras": 1,
    "max_lora_rank": 16,
    "speculative_config": None,
    "decode_context_parallel_size": 1,
    "language_model_only": False,
    "disable_hybrid_kv_cache_manager": False,
    "mamba_ssm_cache_dtype": "auto",
    "data_parallel_size": 1,
    "enable_expert_parallel": False,
}


def _has_extensible_cache(log: StartupLog) -> bool:
    if log.tags & {"extensible_cache", "sized_after_warm_up"}:
        return True
    if given_cache(log.settings) or "cache_size_given" in log.tags:
        return False
    if log.version is None:  # any other that deducts its graphs refuses to ask for the whole card
        return "graphs_deducted" in log.tags and log.settings.get("gpu_memory_utilization") == 1
    return find_release(log.version).has_extensible_cache and read_options(log.flags).extensible_cache


def _default_utilization(log: StartupLog) -> float:
    if _has_extensible_cache(log):
        return 1.0
    return find_release(log.version).default_utilization if log.version else 0.9


def _notices(log: StartupLog) -> Iterator[Notice]:
    if LOG_FORMAT.has_upper_bound(log):
        yield Notice(
            "cache_is_upper_bound",
            f"The logged {log.figures['kv_available_gib']:.2f} GiB, and any length that vLLM says "
            "would fit them, are only upper bounds. It sizes the cache after its warm-up, at least "
            "1 GiB smaller at full utilization. Remedies allow for that.",
        )


LOG_FORMAT = LogFormat(
    marks=("vllm", "enginecore", "apiserver"),
    lines=(*_LAUNCH, *_MEMORY, *_POOL, *_FAILURES),
    syntax=find_syntax,
    other_names={"max_seq_len": "max_model_len", "chunked_prefill_enabled": "enable_chunked_prefill"},
    default_flags=_DEFAULT_FLAGS,
    fraction=MemoryFraction("gpu_memory_utilization", _default_utilization, whole="gpu_total_gib"),
    default_block_size=16,
    debug_variable="VLLM_LOGGING_LEVEL",
    functions=log_remedies.FUNCTIONS,
    tower_functions=log_remedies.TOWER_FUNCTIONS,
    tower_changes=log_remedies.tower_changes,
    own_changes=log_remedies.own_changes,
    notices=_notices,
    sizes_after_warm_up=_has_extensible_cache,
)
