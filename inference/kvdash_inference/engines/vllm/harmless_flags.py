"""vLLM's flags and variables that leave a device's memory as it is."""

_SERVER = """
    host port uds root_path served_model_name api_server_count headless grpc grpc_port middleware
    allow_credentials allowed_headers allowed_methods allowed_origins allowed_local_media_path
    allowed_media_domains ssl_ca_certs ssl_cert_reqs ssl_certfile ssl_ciphers ssl_keyfile
    enable_ssl_refresh h11_max_header_count h11_max_incomplete_event_size shutdown_timeout
    disable_fastapi_docs enable_offline_docs disable_frontend_multiprocessing enable_request_id_headers
    enable_server_load_tracking enable_tokenizer_info_endpoint enable_scale_out tokens_only
    endpoint_plugin_stop_timeout sse_keep_alive_interval fingerprint_mode fail_on_environ_validation
    max_num_queued_reqs max_num_queued_tokens max_tokenize_tokens renderer_num_workers
    headless_client_handshake_address watchdog_config
"""
_REQUESTS = """
    tokenizer tokenizer_mode tokenizer_revision skip_tokenizer_init seed chat_template
    chat_template_content_format default_chat_template_kwargs trust_request_chat_template
    trust_request_mm_kwargs response_role enable_auto_tool_choice tool_call_parser tool_parser_plugin
    tool_server tool_strict_level exclude_tools_when_tool_choice_none reasoning_parser
    reasoning_parser_plugin reasoning_config reasoning_effort_map anthropic_disabled_thinking_effort
    cohere_format cohere_is_reasoning_model generation_config override_generation_config
    structured_outputs_config guided_decoding_backend guided_decoding_disable_additional_properties
    guided_decoding_disable_any_whitespace guided_decoding_disable_fallback max_logprobs logprobs_mode
    logits_processors logits_processor_pattern masked_token_ids return_tokens_as_token_ids
    enable_prompt_token_ids enable_prompt_tokens_details enable_force_include_usage stream_interval
    io_processor_plugin pooler_config override_pooler_config enable_flash_late_interaction
    use_gpu_for_pooling_score lora_modules default_mm_loras max_cpu_loras lora_split_k_reduction
"""
_LOGGING = """
    disable_log_requests enable_log_requests disable_log_stats enable_log_outputs enable_log_deltas
    max_log_len log_level log_config_file logging_config log_error_stack uvicorn_log_level
    disable_uvicorn_access_log disable_access_log_for_endpoints aggregate_engine_logging
    enable_logging_iteration_details collect_detailed_traces cudagraph_metrics custom_histogram_buckets
    kv_cache_metrics kv_cache_metrics_sample enable_mfu_metrics enable_per_request_metrics
    per_request_spec_decode_metrics show_hidden_metrics_for_version enable_layerwise_nvtx_tracing
    profiler_config ray_workers_use_nsight jit_monitor_mode jit_monitor_verbose
"""
_LOADING = """
    download_dir code_revision load_format config_format ignore_patterns use_tqdm_on_load
    max_parallel_loading_workers pt_load_map_location safetensors_load_strategy shuffle_safetensors_files
    safetensors_prefetch_block_size safetensors_prefetch_num_threads release_weight_page_cache
    enable_ep_weight_filter allow_deprecated_quantization calculate_kv_scales enable_flashinfer_autotune
    enable_sleep_mode enable_cumem_allocator enable_nccl_comm_suspend sleep_mode_backend
    sleep_mode_offload_cudagraph sleep_preserve_parameter_names checkpoint_prepare_on_startup
    worker_extension_cls override_neuron_config
"""
_SCHEDULING = """
    scheduling_policy scheduler_cls scheduler_delay_factor scheduler_reserve_full_isl watermark
    preemption_mode swap_space long_prefill_token_threshold long_prefill_token_threshold_adaptive
    max_num_partial_prefills max_long_partial_prefills max_num_active_seqs max_num_scheduled_tokens
    enable_prefill_hold prefill_hold_max_wait prefill_hold_ttft_weight prefill_schedule_interval
    cache_aware_admission_threshold cache_aware_admission_window pp_microbatch_min_tokens
    prefix_caching_hash_algo prefix_cache_retention_interval kv_offloading_backend swa_bounded_replay
    max_async_kv_loads_per_step max_num_inflight_kv_loads disable_async_output_proc disable_cascade_attn
    multi_step_stream_outputs enable_mamba_cache_stochastic_rounding mamba_cache_philox_rounds
"""
_MEDIA_ON_THE_HOST = """
    mm_processor_cache_gb mm_processor_cache_type disable_mm_preprocessor_cache mm_hasher_algorithm
    mm_shm_cache_buffer_name mm_shm_cache_max_object_size_mb enable_shm_tensor_arena interleave_mm_strings
    disable_chunked_mm_input mm_device_do_normalize video_pruning_method mm_encoder_fp8_scale_path
    mm_encoder_fp8_scale_save_every_wrap mm_encoder_fp8_scale_save_margin mm_encoder_fp8_scale_save_path
"""
_PLACEMENT = """
    device_ids numa_bind numa_bind_cpus numa_bind_nodes distributed_executor_backend nnodes
    node_rank master_addr master_port distributed_timeout_seconds cpu_distributed_timeout_seconds
    disable_custom_all_reduce all2all_timeout_seconds data_parallel_size_local data_parallel_address
    data_parallel_backend data_parallel_rank data_parallel_rpc_port data_parallel_start_rank
    data_parallel_external_lb data_parallel_hybrid_lb data_parallel_multi_port_external_lb
    data_parallel_supervisor_port data_parallel_coordinator_startup_timeout_seconds dp_sync_interval
    dp_supervisor_probe_failure_threshold dp_supervisor_probe_interval_s dp_supervisor_probe_timeout_s
    disable_nccl_for_dp_synchronization enable_fault_tolerance fault_tolerance_config
    dbo_decode_token_threshold dbo_prefill_token_threshold expert_placement_strategy eplb_log_balancedness
    eplb_step_interval eplb_window_size cp_kv_cache_interleave_size dcp_kv_cache_interleave_size
"""
# VLLM_ALLOW_LONG_MAX_MODEL_LEN is counted, as the setting `raised_model_limit`.
_VARIABLES = """
    VLLM_ALLOW_* VLLM_*LOG* VLLM_*DEBUG* VLLM_*PROFIL* VLLM_TRACE_FUNCTION VLLM_*TIMEOUT* VLLM_*_PORT VLLM_PORT
    VLLM_*_HOST VLLM_*_IP VLLM_*_PATH VLLM_*_ROOT VLLM_MAX_* VLLM_MEDIA_* VLLM_HTTP_* VLLM_RAY_*
    VLLM_USE_RAY_* VLLM_CPU_* VLLM_TPU_* VLLM_XLA_* VLLM_XPU_* VLLM_ZENTORCH_* VLLM_TEST_* VLLM_CI_* VLLM_BUILD_*
    VLLM_*USAGE* VLLM_DO_NOT_TRACK VLLM_SKIP_* VLLM_*COMPILE* VLLM_*AOT* VLLM_ENABLE_INDUCTOR_* VLLM_TRITON_*
    VLLM_MOONCAKE_* VLLM_MORIIO_* VLLM_P2P_* VLLM_LORA_* VLLM_GPT_OSS_* VLLM_*TOOL* VLLM_*_API VLLM_*_API_STORE
    VLLM_DP_RANK* VLLM_ELASTIC_EP_* VLLM_WEIGHT_OFFLOADING_* VLLM_KV_EVENTS_* VLLM_*_KV_OFFLOAD VLLM_KV_OFFLOAD_*
    VLLM_*NIC_* VLLM_*RUST* VLLM_WORKER_MULTIPROC_METHOD VLLM_FLOAT32_MATMUL_PRECISION VLLM_USE_MODELSCOPE
    VLLM_DEEP_GEMM_WARMUP VLLM_SKIP_DEEP_GEMM_WARMUP VLLM_HAS_FLASHINFER_CUBIN VLLM_FLASHINFER_AUTOTUNE_CACHE_DIR
    VLLM_HOST_IP VLLM_NIXL_SIDE_CHANNEL_HOST VLLM_LOGGING_LEVEL VLLM_CACHE_ROOT VLLM_PLUGINS VLLM_ASSETS_*
    VLLM_*OUTLINES_CACHE VLLM_XGRAMMAR_CACHE_MB VLLM_MM_INPUT_CACHE_GIB VLLM_PREFIX_CACHE_RETENTION_INTERVAL
    VLLM_BEAM_* VLLM_CHAT_TEMPLATE_* VLLM_DISABLE_NCCL_FOR_DP_SYNCHRONIZATION VLLM_DISABLE_REQUEST_ID_RANDOMIZATION
    VLLM_DOCKER_BUILD_CONTEXT VLLM_ENABLE_CUDA_COMPATIBILITY VLLM_ENABLE_PREGRAD_PASSES VLLM_ENABLE_V1_MULTIPROCESSING
    VLLM_FASTSAFETENSORS_QUEUE_SIZE VLLM_GPU_SYNC_CHECK VLLM_IMAGE_TAG VLLM_KEEP_ALIVE_ON_ENGINE_DEATH VLLM_MQ_*
    VLLM_MAIN_CUDA_VERSION VLLM_MM_HASHER_ALGORITHM VLLM_MSGPACK_* VLLM_*WARNING* VLLM_OBJECT_STORAGE_*
    VLLM_PROCESS_NAME_PREFIX VLLM_RANDOMIZE_DP_DUMMY_INPUTS VLLM_RELOAD_MODE VLLM_SERVER_DEV_MODE VLLM_SLEEP_WHEN_IDLE
    VLLM_STRICT_QUANT_SCHEME VLLM_SYSTEM_START_DATE VLLM_TUNED_CONFIG_FOLDER VLLM_USE_BYTECODE_HOOK VLLM_USE_FASTOKENS
    VLLM_USE_EXPERIMENTAL_PARSER_CONTEXT VLLM_USE_LAYERNAME VLLM_USE_SPINLOOP_EXT VLLM_V1_OUTPUT_PROC_CHUNK_SIZE
    VLLM_VIDEO_LOADER_BACKEND VLLM_WSL2_*
"""

HARMLESS = " ".join((_SERVER, _REQUESTS, _LOGGING, _LOADING, _SCHEDULING, _MEDIA_ON_THE_HOST, _PLACEMENT, _VARIABLES))
PRIVATE = """
    api_key hf_token model_loader_extra_config kv_events_config ec_events_config otlp_traces_endpoint
    model_share_config mm_tensor_refs_config fingerprint_value VLLM_API_KEY
"""

USUAL_VALUES = {
    "VLLM_USE_V1": ("1",),
    "VLLM_TARGET_DEVICE": ("cuda", "rocm"),
    "VLLM_MLA_DISABLE": ("0",),
    "VLLM_DP_SIZE": ("1",),
    "prefill_context_parallel_size": ("1",),
    "model_impl": ("auto", "vllm"),
    "runner": ("auto", "generate"),
    "task": ("auto", "generate"),
    "convert": ("auto", "none"),
    **dict.fromkeys(("worker_cls", "moe_backend", "linear_backend", "attention_backend"), ("auto",)),
}
"""With these, a flag that could move memory asks for what a check takes for granted anyway."""
