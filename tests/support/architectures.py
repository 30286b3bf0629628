"""Tiny configs of every family that the engine runs, spelled as published checkpoints spell them."""

_BASE = {
    "vocab_size": 251,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "max_position_embeddings": 512,
}
_YARN = {"type": "yarn", "factor": 8.0, "original_max_position_embeddings": 64}
_EXPERTS = {"num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
_DEEPSEEK = {
    "num_key_value_heads": 4,
    "head_dim": 8,
    "kv_lora_rank": 32,
    "qk_rope_head_dim": 8,
    "qk_nope_head_dim": 16,
    "v_head_dim": 12,
    "n_routed_experts": 8,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 32,
    "first_k_dense_replace": 1,
}

FAMILIES = {
    family: {"model_type": family, **_BASE, **own}
    for family, own in {
        "llama": {
            "rope_theta": 500000.0,
            "rope_scaling": {
                "rope_type": "llama3",
                "factor": 8.0,
                "low_freq_factor": 1.0,
                "high_freq_factor": 4.0,
                "original_max_position_embeddings": 64,
            },
        },
        "mistral": {"sliding_window": 24, "rms_norm_eps": 1e-5},
        "qwen2": {"rope_theta": 1e6, "tie_word_embeddings": True},
        "qwen3": {"head_dim": 32},
        "qwen3_moe": {**_EXPERTS, "norm_topk_prob": True},
        "qwen3_next": {
            **_EXPERTS,
            "head_dim": 32,
            "shared_expert_intermediate_size": 48,
            "full_attention_interval": 2,
            "linear_num_key_heads": 2,
            "linear_num_value_heads": 4,
            "linear_key_head_dim": 16,
            "linear_value_head_dim": 8,
        },
        "gemma2": {
            "sliding_window": 32,
            "query_pre_attn_scalar": 12,
            "attn_logit_softcapping": 2.0,
            "final_logit_softcapping": 5.0,
        },
        "gemma3_text": {
            "num_hidden_layers": 6,
            "sliding_window": 20,
            "sliding_window_pattern": 3,
            "query_pre_attn_scalar": 16,
            "rope_scaling": {"rope_type": "linear", "factor": 8.0},
        },
        "deepseek_v2": {
            **_DEEPSEEK,
            "q_lora_rank": None,
            "rope_scaling": {**_YARN, "mscale": 0.707, "mscale_all_dim": 0.707},
        },
        "deepseek_v3": {
            **_DEEPSEEK,
            "q_lora_rank": 24,
            "n_group": 4,
            "topk_group": 2,
            "rope_scaling": {**_YARN, "mscale": 1.0, "mscale_all_dim": 1.0},
        },
        "nemotron_h": {
            "num_hidden_layers": 6,
            "hybrid_override_pattern": "M*-ME*",
            "mamba_num_heads": 8,
            "mamba_head_dim": 8,
            "n_groups": 2,
            "ssm_state_size": 16,
            "chunk_size": 16,
            "n_routed_experts": 8,
            "moe_intermediate_size": 32,
            "moe_shared_expert_intermediate_size": 48,
            "routed_scaling_factor": 2.5,
        },
        "granitemoehybrid": {
            "layer_types": ["mamba", "attention", "mamba", "attention"],
            "position_embedding_type": "nope",
            "intermediate_size": 32,
            "shared_intermediate_size": 48,
            "num_local_experts": 8,
            "mamba_n_heads": 8,
            "mamba_d_state": 8,
            "mamba_chunk_size": 16,
            "attention_multiplier": 0.2,
            "embedding_multiplier": 3,
            "residual_multiplier": 0.7,
            "logits_scaling": 2,
        },
    }.items()
}
"""One config a family. Each divides among two tensor-parallel ranks and two stages."""
