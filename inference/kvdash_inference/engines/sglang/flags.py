"""SGLang's flags and variables that move memory, by their effect. `releases.tsv` has who takes which.

Those that `options.py` reads stand here too, for the values that it does not know.
"""

from kvdash_inference.capacity.result import CheckResult
from kvdash_inference.capacity.shape import ModelShape
from kvdash_inference.commands.effects import (
    Bounds,
    Effect,
    any_memory,
    anything,
    has_experts,
    has_state,
    has_windows,
    is_multimodal,
    less_memory,
    more_memory,
    on_several_devices,
    padding_bytes,
)
from kvdash_inference.commands.flag_classes import FlagClasses
from kvdash_inference.engines.sglang.harmless_flags import HARMLESS, PRIVATE
from kvdash_inference.hardware.units import GIB

# With its scales, a row of an 8-bit sparse cache has 656 bytes; without, 576.
_SCALES_SHARE = 0.15
_BUFFERS_SHARE = 0.02


def _is_sparse(shape: ModelShape, result: CheckResult) -> bool:
    return shape.is_sparse


def _speculates(shape: ModelShape, result: CheckResult) -> bool:
    return bool(result.settings.get("spec_method"))


def _buffers(shape: ModelShape, result: CheckResult) -> Bounds:
    """Most lie outside the static share, and move the pool only through the default fraction."""
    moved_bytes = int(max(GIB, _BUFFERS_SHARE * result.memory.device_bytes))
    return Bounds(moved_bytes, moved_bytes)


def _kernels(shape: ModelShape, result: CheckResult) -> Bounds:
    takes_bytes, frees_bytes, _ = _buffers(shape, result)
    return Bounds(takes_bytes + padding_bytes(shape, result), frees_bytes)


def _sparse_rows(shape: ModelShape, result: CheckResult) -> Bounds:
    moved_bytes = int(_SCALES_SHARE * result.kv_available_bytes)
    return Bounds(moved_bytes, moved_bytes)


def _symmetric_memory(shape: ModelShape, result: CheckResult) -> Bounds:
    """SGLang sets 4 GiB aside for it."""
    return Bounds(4 * GIB, 0)


_MOVING_MEMORY = {
    # What a request needs, or what the model is, may change.
    Effect("a file of further settings", anything): "config",
    Effect("changes to the model's config", anything): """
        json_model_override_args model_config_parser engram_config hi_engram_config enable_hi_engram
        inkling2_loop_num_passes inkling2_loop_share_cache training_free_loop dllm_algorithm
        dllm_algorithm_config dllm_block_size dllm_fdfo is_embedding encoder_only device
    """,
    Effect("context parallelism", anything): """
        attn_cp_size attention_context_parallel_size enable_dsa_prefill_context_parallel
        enable_nsa_prefill_context_parallel enable_prefill_context_parallel enable_prefill_cp
        enable_cp_decode_attn_tp enable_kv_cache_sharding enable_dsa_cache_layer_split
    """,
    Effect("another layout of the cache", anything): """
        enable_unified_memory enable_page_major_kv_layout hybrid_kvcache_ratio
        prefill_only_disable_kv_cache enable_double_sparsity enable_hisparse
        hierarchical_sparse_attention_extra_config SGLANG_ENABLE_POST_CAPTURE_KV_SIZING
    """,
    Effect("another format of a sparse or compressed cache", anything, _is_sparse): """
        enable_deepseek_v4_fp4_indexer enable_dsa_fp4_indexer enable_fp4_indexer
        indexer_kv_cache_dtype qsa_indexer_dtype c128_page_size swa_prefix_tails
        enable_decoder_swa_bounded_replay enable_encoder_swa_bounded_replay SGLANG_DSV4_*KV_LAYOUT
        SGLANG_DSV4_COMPRESS_STATE_DTYPE SGLANG_DSV4_UNIFIED_KV_FP8 SGLANG_OPT_USE_ONLINE_COMPRESS
    """,
    Effect("the sparse kernels' format of an 8-bit cache", _sparse_rows, _is_sparse): """
        dsa_decode_backend dsa_prefill_backend nsa_decode nsa_decode_backend nsa_prefill
        nsa_prefill_backend dsv4_attn_backend
    """,
    Effect("the window layers' pool", anything, has_windows): """
        swa_full_tokens_ratio SGLANG_SWA_EVICTION_INTERVAL*
    """,
    Effect("the pool of recurrent state", anything, has_state): """
        mamba_full_memory_ratio max_mamba_cache_size mamba_radix_cache_strategy
        mamba_scheduler_strategy enable_int8_mamba_checkpoint int8_mamba_ckpt_size
        enable_linear_replayssm enable_linear_replayssm_spec enable_gdn_replayssm_spec
        linear_replayssm_cache_len hybrid_cache_checkpoints_level mamba_max_states_per_path
        SGLANG_MAMBA_*_DTYPE SGLANG_OPT_MAMBA_SKIP_DECODE_LOCK
    """,
    Effect("a limit on the pool", anything): "max_total_tokens",
    # Weights may move or change.
    Effect("another implementation of the model", any_memory): """
        model_impl custom_weight_loader forward_hooks enable_amd_monokernel enable_nvidia_megakernel
    """,
    Effect("another split of the layers", any_memory): "SGLANG_PP_LAYER_PARTITION",
    Effect("weights that are quantised at load", less_memory): """
        torchao_config modelopt_quant quantize_and_serve modelopt_checkpoint_restore_path
        rl_quant_profile
    """,
    Effect("weights that stay on the host", less_memory): """
        offload_group_size kt_weight_path kt_amx_weight_path kt_num_gpu_experts enable_paged_experts
        paged_experts_num_resident ple_offload_embedding
    """,
    Effect("weights that several servers share", any_memory): "weight_cache_mode",
    Effect("another split of the weights", any_memory, on_several_devices): """
        dense_dwdp_size dwdp_size shared_experts_dwdp_size moe_dp_size moe_data_parallel_size
        lm_head_vp_size shared_experts_tp_size enable_shared_experts_attn_tp
        enable_dense_mlp_attn_tp moe_dense_tp_size enable_dp_lm_head ep_size expert_parallel_size
        ep_num_redundant_experts enable_dp_attention SGLANG_ENABLE_EMBED_REPLICATION
    """,
    Effect("weights that are widened at load", more_memory): """
        SGLANG_DSV4_FP4_DEQUANT SGLANG_FP4_IGNORED_LAYERS SGLANG_FP8_IGNORED_LAYERS
    """,
    Effect("leaving the vision tower out", less_memory, is_multimodal): "language_only disable_multimodal",
    Effect("another format of the draft", any_memory, _speculates): """
        speculative_draft_kv_cache_dtype speculative_draft_model_quantization
        enable_multi_layer_eagle speculative_adaptive speculative_token_map
        speculative_num_draft_tokens speculative_eagle_topk decoupled_spec_role
        speculative_ngram_max_bfs_breadth
    """,
    Effect("LoRA adapters", more_memory): "lora_paths lora_target_modules uno_lora_path",
    Effect("kernels for experts", _kernels, has_experts): """
        moe_runner_backend moe_a2a_backend speculative_moe_a2a_backend
        speculative_moe_runner_backend enable_ep_moe enable_deepep_moe enable_flashinfer_cutlass_moe
        enable_flashinfer_mxfp4_moe enable_flashinfer_trtllm_moe enable_triton_kernel_moe
        flashinfer_mxfp4_moe_precision disable_shared_experts_fusion enforce_shared_experts_fusion
        enable_w4a4_mxfp4_megamoe speculative_enable_w4a4_mxfp4_megamoe enable_eplb
        enable_deepep_waterfill enable_waterfill elastic_ep_backend enable_elastic_expert_backup
        deepep_mode deepep_v2_mode deepep_config enable_two_batch_overlap
        enable_single_batch_overlap SGLANG_SHARED_EXPERT_TP1
    """,
    Effect("kernels for quantised weights", _kernels): """
        fp4_gemm_runner_backend fp8_gemm_runner_backend SGLANG_FORCE_FP8_MARLIN
    """,
    # Buffers.
    Effect("a pool of symmetric memory", _symmetric_memory): "enable_symm_mem SGLANG_SYMM_MEM_PREALLOC_GB_SIZE",
    Effect("buffers for traffic between devices", _buffers, on_several_devices): """
        enable_nccl_nvls enable_mscclpp enable_torch_symm_mem disable_custom_all_reduce
        pre_warm_nccl
    """,
    Effect("buffers for images", _buffers, is_multimodal): """
        enable_multimodal mm_enable_dp_encoder mm_feature_transport keep_mm_feature_on_device
        SGLANG_MM_*_MB SGLANG_VLM_CACHE_SIZE_MB
    """,
    Effect("this attention back end", _buffers): """
        attention_backend decode_attention_backend prefill_attention_backend
        enable_deterministic_inference SGLANG_AITER_HONOR_EXPLICIT_MEM_FRACTION
    """,
    Effect("other CUDA graphs", _buffers): """
        cuda_graph_config cuda_graph_backend_decode cuda_graph_backend_prefill cuda_graph_bs
        cuda_graph_bs_decode cuda_graph_bs_prefill cuda_graph_max_bs cuda_graph_max_bs_decode
        cuda_graph_max_bs_prefill disable_decode_cuda_graph disable_piecewise_cuda_graph
        disable_prefill_cuda_graph enable_piecewise_cuda_graph enforce_piecewise_cuda_graph
        enable_breakable_cuda_graph piecewise_cuda_graph_max_tokens piecewise_cuda_graph_tokens
        enable_torch_compile max_prefill_tokens
    """,
    Effect("a tier on the host", _buffers): "enable_hierarchical_cache hicache_size hicache_ratio",
    Effect("buffers for disaggregation", _buffers): """
        disaggregation_mode enable_pd_role_switch enable_pdmux
    """,
}

VLLM_FLAGS = {
    "max_model_len": "--context-length",
    "gpu_memory_utilization": "--mem-fraction-static",
    "max_num_seqs": "--max-running-requests",
    "max_num_batched_tokens": "--chunked-prefill-size",
    "block_size": "--page-size",
}
"""Those that people carry over from vLLM, with SGLang's own. They are read, and then rejected."""

CLASSES = FlagClasses(
    moving_memory=_MOVING_MEMORY,
    harmless=HARMLESS,
    private=PRIVATE,
    placement="nnodes node_rank dist_init_addr ep_size SGLANG_PP_LAYER_PARTITION",
    successors={
        **VLLM_FLAGS,
        "disable_cuda_graph": "--disable-decode-cuda-graph and --disable-prefill-cuda-graph",
        "enable_dp_attention": "--attn-dp-size in place of it and of --dp-size",
        "enable_ep_moe": "--ep-size",
        "enable_deepep_moe": "--moe-a2a-backend deepep",
        "enable_flashinfer_allreduce_fusion": "--flashinfer-allreduce-fusion-backend auto",
        "enable_flashinfer_cutlass_moe": "--moe-runner-backend flashinfer_cutlass",
        "enable_flashinfer_trtllm_moe": "--moe-runner-backend flashinfer_trtllm",
        "disable_fast_image_processor": "--image-processor-backend pil",
    },
)

JSON_KEYS = frozenset(("rope_type", "type", "rope_scaling", "rope_parameters", "text_config", "backend"))
