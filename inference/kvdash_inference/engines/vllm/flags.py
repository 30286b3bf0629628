"""vLLM's flags and variables that move memory, by their effect. `releases.tsv` has who takes which."""

from kvdash_inference.capacity.result import CheckResult
from kvdash_inference.capacity.shape import ModelShape
from kvdash_inference.commands.effects import (
    Bounds,
    Effect,
    any_memory,
    anything,
    buffers,
    has_experts,
    has_state,
    has_windows,
    is_multimodal,
    kernels,
    less_memory,
    more_memory,
    on_several_devices,
    working_memory,
)
from kvdash_inference.commands.flag_classes import FlagClasses
from kvdash_inference.engines.vllm.harmless_flags import HARMLESS, PRIVATE


def _has_latent(shape: ModelShape, result: CheckResult) -> bool:
    return shape.has_latent


def _with_lora(shape: ModelShape, result: CheckResult) -> bool:
    return bool(result.settings.get("enable_lora"))


def _connector(shape: ModelShape, result: CheckResult) -> Bounds:
    """One that knows only full attention turns the hybrid cache manager off."""
    bound = anything if shape.has_state or shape.window_tokens else buffers
    return bound(shape, result)


_MOVING_MEMORY = {
    # What a request needs, or what the model is, may change.
    Effect("a file of further settings", anything): "config",
    Effect("changes to the model's config", anything): """
        hf_overrides rope_scaling rope_theta hf_config_path model_class_overrides diffusion_config
        engram_config VLLM_MODEL_REDIRECT_PATH VLLM_PLE_CPU_OFFLOAD
    """,
    Effect("another way to run the model", anything): """
        model_impl runner task convert mm_encoder_only worker_cls additional_config VLLM_USE_V1
        VLLM_TARGET_DEVICE
    """,
    Effect("this kind of speculation", anything): """
        speculative_config spec_method spec_model spec_tokens num_lookahead_slots
    """,
    Effect("prefill context parallelism", anything): "prefill_context_parallel_size",
    Effect("data parallelism that is set by a variable", anything): "VLLM_DP_SIZE",
    Effect("uneven pipeline stages", anything): "VLLM_PP_LAYER_PARTITION",
    Effect("another cache layout", anything): "kv_cache_dtype_skip_layers",
    Effect("another layout of recurrent state", anything, has_state): """
        mamba_cache_dtype mamba_block_size mamba_cache_mode use_replayssm replayssm_buffer_len
        prefix_match_unit enable_mamba_shared_prefix_checkpoint enable_mamba_fine_grained_prefix_cache
    """,
    Effect("another use of the attention window", anything, has_windows): """
        disable_sliding_window async_scheduling_depth no_swa_bounded_replay
        VLLM_ALLOW_CHUNKED_LOCAL_ATTN_WITH_HYBRID_KV_CACHE
    """,
    Effect("running without MLA", anything, _has_latent): "VLLM_MLA_DISABLE",
    # Memory moves by an amount that has no bound.
    Effect("another format of the weights", any_memory): """
        quantization_config VLLM_HUMMING_*_CONFIG VLLM_*_DEQUANT_AT_LOAD VLLM_FP8_MOE_REQUANT*
        VLLM_ROCM_MUSE_MOE_ONLINE_QUANT
    """,
    Effect("another size of LoRA slots", any_memory, _with_lora): """
        lora_dtype fully_sharded_loras lora_target_modules enable_lora_embedding_modules
        no_enable_lora_embedding_modules lora_extra_vocab_size enable_lora_bias max_expert_lora_rank
        enable_mixed_moe_lora_format enable_moe_shared_loras enable_tower_connector_lora
        max_lora_cls_labels
    """,
    Effect("redundant experts", more_memory, has_experts): """
        enable_eplb eplb_config num_redundant_experts enable_elastic_ep elastic_ep_max_dp_size
    """,
    Effect("the size of a buffer", more_memory): """
        mm_ipc_gpu_memory_gb encoder_cache_size ec_transfer_config ec_manager_config
        VLLM_FLASHINFER_WORKSPACE_BUFFER_SIZE VLLM_DEEPEP_BUFFER_SIZE_MB VLLM_SPARSE_INDEXER_MAX_*
    """,
    Effect("another way to offload weights", less_memory): """
        offload_backend offload_group_size offload_num_in_group offload_params offload_prefetch_step
    """,
    Effect("a choice of weights to offload", more_memory): "cpu_offload_params",
    Effect("another budget for the cache", any_memory): """
        enable_extensible_kv_cache no_enable_extensible_kv_cache VLLM_ENABLE_STARTUP_PLAN
    """,
    # Memory moves by a bounded amount.
    Effect("other kernels", kernels): """
        linear_backend kernel_config ir_op_priority monokernel
        VLLM_ROCM_* VLLM_*GEMM* VLLM_*MARLIN* VLLM_*FLASHINFER* VLLM_*FP4* VLLM_HUMMING_* VLLM_KIMI_*
        VLLM_USE_*_OPS VLLM_ENABLE_HPC_OPS VLLM_USE_TRITON_AWQ VLLM_DISABLED_KERNELS VLLM_BATCH_INVARIANT
        VLLM_USE_HW_AGNOSTIC VLLM_USE_LOCALITY_DOMAINS VLLM_REPLICATE_EMBED VLLM_CONFIDENTIAL_COMPUTE
    """,
    Effect("other kernels for experts", kernels, has_experts): """
        moe_backend enable_bf16x3_router_gemm VLLM_*MOE* VLLM_*SHARED_EXPERT* VLLM_DSV41_EXPERT_COUNTS
    """,
    Effect("other attention kernels", working_memory): """
        attention_backend attention_config override_attention_dtype sparse_indexer_topk_backend
        kv_sharing_fast_prefill VLLM_ATTENTION_BACKEND VLLM_*ATTN* VLLM_USE_*_ATTENTION VLLM_V1_USE_*_ATTENTION
        VLLM_USE_*_PREFILL VLLM_KV_CACHE_LAYOUT VLLM_USE_FUSED_MQA_TOPK
    """,
    Effect("other kernels for recurrent state", working_memory, has_state): """
        mamba_backend mamba_prefill_backend mamba_ssu_algorithm gdn_prefill_backend kda_decode_backend
        kda_prefill_backend VLLM_GDN_* VLLM_SSM_* VLLM_ENABLE_FLA_*
    """,
    Effect("changes to compilation and CUDA graphs", working_memory): """
        compilation_config optimization_level cuda_graph_sizes cudagraph_capture_sizes
        max_cudagraph_capture_size max_seq_len_to_capture specialize_active_lora performance_mode
        VLLM_MEMORY_PROFILER_ESTIMATE_CUDAGRAPHS VLLM_USE_BREAKABLE_CUDAGRAPH VLLM_USE_V2_MODEL_RUNNER
        VLLM_*CUDAGRAPH*
    """,
    Effect("the memory for images, audio and video", working_memory, is_multimodal): """
        limit_mm_per_prompt mm_processor_kwargs media_io_kwargs skip_mm_profiling mm_encoder_tp_mode
        enable_multimodal_encoder_data_parallel mm_encoder_attn_backend mm_encoder_attn_dtype
        mm_processor_device mm_tensor_ipc enable_mm_embeds video_pruning_rate
    """,
    Effect("other traffic between the devices", working_memory, on_several_devices): """
        all2all_backend enable_dbo dbo_schedule ubatch_size dcp_comm_backend dcp_q_replicate enable_hc_sp
        enable_batch_sharded_sampling VLLM_ALL2ALL_BACKEND VLLM_DEEPEP* VLLM_MORI_* VLLM_NIXL_EP_*
        VLLM_*SYMM_MEM VLLM_*DCP_* VLLM_RESIDUAL_SP_MIN_TOKENS VLLM_DBO_COMM_SMS VLLM_DISABLE_PYNCCL
        VLLM_PP_TRANSPORT VLLM_DISTRIBUTED_USE_SPLIT_GROUP
    """,
    Effect("this KV connector", _connector): "kv_transfer_config",
    Effect("further buffers", buffers): """
        enable_return_routed_experts aux_output_config return_sampling_mask use_fp64_gumbel
        enable_trace_replay enable_prompt_embeds watermark_config weight_transfer_config
        num_scheduler_steps enable_prompt_adapter
    """,
}

CLASSES = FlagClasses(
    moving_memory=_MOVING_MEMORY,
    harmless=HARMLESS,
    private=PRIVATE,
    placement="""
        nnodes node_rank device_ids numa_bind_cpus numa_bind_nodes data_parallel_size_local
        data_parallel_rank data_parallel_start_rank VLLM_PP_LAYER_PARTITION
    """,
    successors={
        "rope_scaling": "--hf-overrides, with the scaling under rope_parameters",
        "rope_theta": "--hf-overrides, with rope_theta under rope_parameters",
        "task": "--runner and --convert",
        "cuda_graph_sizes": "--cudagraph-capture-sizes",
        "guided_decoding_backend": "--structured-outputs-config.backend",
        "num_redundant_experts": "--eplb-config.num_redundant_experts",
    },
    took_values_until={"enable_chunked_prefill": "0.8.4"},
)

_JSON_KEYS = """
    method model revision quantization backend attention_backend moe_backend mode cudagraph_mode
    custom_ops splitting_ops pass_config rope_type type rope_scaling rope_parameters text_config
    architectures image video audio kv_connector kv_role kv_buffer_device kv_load_failure_policy
    reasoning_effort name path base_model_name linear_backend mla_prefill_backend indexer_kv_dtype
    draft_sample_method rejection_sample_method policy communicator pooling_type reasoning_parser
    kv_connector_extra_config mooncake_protocol backends lmcache_rpc_port cpu_bytes_to_use
    num_cpu_blocks block_size
"""
JSON_KEYS = frozenset(_JSON_KEYS.split())
