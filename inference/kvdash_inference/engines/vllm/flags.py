"""vLLM's flags and variables that are no settings, under their names with underscores."""

from typing import Literal

from kvdash_inference.commands.arguments import looks_like_switch
from kvdash_inference.commands.flags import Option

ALIASES = {
    "model_tag": "model",
    "device_memory_utilization": "gpu_memory_utilization",
    "tp": "tensor_parallel_size",
    "pp": "pipeline_parallel_size",
    "dp": "data_parallel_size",
    "dpl": "data_parallel_size_local",
    "dcp": "decode_context_parallel_size",
    "pcp": "prefill_context_parallel_size",
    "ep": "enable_expert_parallel",
    "q": "quantization",
    "cc": "compilation_config",
    "sc": "speculative_config",
    "ac": "attention_config",
    "asc": "api_server_count",
}

# Flags that move memory in ways that a check does not count, by what they are for.
_UNCOUNTED = {
    "LoRA adapters": "enable_lora lora_modules max_loras max_lora_rank max_cpu_loras lora_dtype fully_sharded_loras"
    " lora_target_modules default_mm_loras",
    "speculative decoding": "speculative_config speculative_model num_speculative_tokens ngram_prompt_lookup_max"
    " spec_method spec_model spec_tokens",
    "data or expert parallelism": "data_parallel_size data_parallel_size_local enable_expert_parallel enable_eplb"
    " eplb_config all2all_backend enable_dbo",
    "context parallelism": "decode_context_parallel_size prefill_context_parallel_size",
    "the memory for images, audio and video": "limit_mm_per_prompt mm_processor_kwargs mm_encoder_tp_mode"
    " skip_mm_profiling language_model_only mm_encoder_only mm_encoder_attn_backend",
    "other kernels": "moe_backend linear_backend mamba_backend gdn_prefill_backend kernel_config quantization_config"
    " VLLM_USE_V2_MODEL_RUNNER",
    "other batch sizes": "performance_mode",
    "changes to the model's config": "hf_overrides rope_scaling rope_theta disable_sliding_window hf_config_path"
    " model_impl runner task convert",
    "changes to CUDA graphs": "compilation_config optimization_level cuda_graph_sizes cudagraph_capture_sizes"
    " max_cudagraph_capture_size max_seq_len_to_capture VLLM_MEMORY_PROFILER_ESTIMATE_CUDAGRAPHS",
    "another cache layout": "num_gpu_blocks_override disable_hybrid_kv_cache_manager mamba_cache_dtype"
    " mamba_ssm_cache_dtype mamba_block_size mamba_cache_mode kv_sharing_fast_prefill kv_cache_dtype_skip_layers"
    " attention_backend attention_config VLLM_ATTENTION_BACKEND VLLM_MLA_DISABLE",
    "uneven pipeline stages": "VLLM_PP_LAYER_PARTITION",
    "a KV connector's buffers": "kv_transfer_config",
    "another way to offload weights": "offload_backend offload_group_size offload_num_in_group cpu_offload_params"
    " offload_params offload_prefetch_step",
    "a file of further settings": "config",
}

_HARMLESS = """
    host port uds root_path served_model_name download_dir tokenizer tokenizer_mode
    tokenizer_revision code_revision load_format config_format seed chat_template
    chat_template_content_format default_chat_template_kwargs response_role enable_auto_tool_choice
    tool_call_parser tool_parser_plugin reasoning_parser reasoning_parser_plugin enable_reasoning
    generation_config override_generation_config guided_decoding_backend structured_outputs_config
    disable_log_requests enable_log_requests disable_log_stats enable_log_outputs max_log_len
    uvicorn_log_level disable_uvicorn_access_log disable_fastapi_docs enable_prompt_tokens_details
    enable_force_include_usage enable_request_id_headers allowed_origins allowed_methods
    allowed_local_media_path ssl_certfile ssl_keyfile ssl_ca_certs swap_space
    distributed_executor_backend disable_custom_all_reduce async_scheduling scheduling_policy
    api_server_count max_logprobs prefix_caching_hash_algo kv_offloading_backend calculate_kv_scales
    enable_sleep_mode mm_processor_cache_gb mm_processor_cache_type safetensors_load_strategy
    max_parallel_loading_workers nnodes node_rank master_addr master_port stream_interval
    long_prefill_token_threshold device headless data_parallel_address data_parallel_backend
    data_parallel_rank data_parallel_rpc_port data_parallel_start_rank skip_tokenizer_init
    trust_request_chat_template middleware allowed_media_domains allow_credentials
    disable_access_log_for_endpoints disable_cascade_attn log_config_file log_error_stack
    logprobs_mode logits_processors return_tokens_as_token_ids reasoning_config tool_server
    exclude_tools_when_tool_choice_none max_num_partial_prefills max_long_partial_prefills
    media_io_kwargs enable_server_load_tracking enable_tokenizer_info_endpoint shutdown_timeout
    use_tqdm_on_load ignore_patterns
"""
# Their values may hold credentials, and are never kept.
_PRIVATE = "api_key hf_token model_loader_extra_config kv_events_config otlp_traces_endpoint"

_SWITCHES = "async_scheduling calculate_kv_scales headless allow_credentials log_error_stack"
_LISTS = """
    allowed_media_domains api_key cpu_offload_params cuda_graph_sizes cudagraph_capture_sizes
    ignore_patterns kv_cache_dtype_skip_layers logits_processors lora_modules lora_target_modules
    offload_params served_model_name disable_access_log_for_endpoints
"""
_JSON_KEYS = """
    method model revision quantization backend attention_backend moe_backend mode cudagraph_mode
    custom_ops splitting_ops pass_config rope_type type rope_scaling rope_parameters text_config
    architectures image video audio kv_connector kv_role kv_buffer_device kv_load_failure_policy
    reasoning_effort name path base_model_name
"""


def _nargs(name: str) -> Literal[0, 1, "+"]:
    if name in _LISTS.split():
        return "+"
    return 0 if name in _SWITCHES.split() or looks_like_switch(name) else 1


JSON_KEYS = frozenset(_JSON_KEYS.split())
OPTIONS = {
    **{name: Option(_nargs(name)) for name in _PRIVATE.split()},
    **{name: Option(_nargs(name), is_public=True) for name in _HARMLESS.split()},
    **{
        name: Option(_nargs(name), is_public=True, uncounted=purpose)
        for purpose, names in _UNCOUNTED.items()
        for name in names.split()
    },
}
