"""The settings that other engines have and ours lacks."""

from kvdash_inference.capacity.settings import Settings
from kvdash_inference.errors import InputError

MISSING_FEATURES = {
    "data_parallel_size": "data parallelism (it runs replicas instead)",
    "enable_expert_parallel": "expert parallelism",
    "decode_context_parallel_size": "context parallelism",
    **dict.fromkeys(("enable_lora", "max_loras", "max_lora_rank"), "LoRA adapters"),
    "spec_model": "draft models",
    "num_gpu_blocks_override": "fixed count of blocks (it takes kv_cache_memory_bytes instead)",
    "disable_hybrid_kv_cache_manager": "way to make sliding-window layers keep every token",
    "mamba_ssm_cache_dtype": "choice of type for recurrent state, which is always float32",
}
"""By setting."""

CACHE_DTYPES = {
    "auto": None,
    **{name: name for name in ("bfloat16", "float16", "float32", "fp8")},
    **dict.fromkeys(("fp8_e4m3", "fp8_e5m2"), "fp8"),
}
"""What it stores for each format that it takes. Its one 8-bit format is E4M3."""


def require_supported(settings: Settings) -> None:
    for name, feature in MISSING_FEATURES.items():
        value = getattr(settings, name)
        if value and value != "auto" and not (name.endswith("_parallel_size") and value == 1):
            message = f"kvdash's own engine has no {feature}. Leave {name} out, or name another engine."
            raise InputError(message, field=name)
    if settings.spec_method not in (None, "ngram", "none"):
        message = f"kvdash's own engine has no {settings.spec_method} drafts. Use ngram, or name another engine."
        raise InputError(message, field="spec_method")
    if (settings.kv_cache_dtype or "auto") not in CACHE_DTYPES:
        message = f"kvdash's own engine has no {settings.kv_cache_dtype} cache. Use fp8, or name another engine."
        raise InputError(message, field="kv_cache_dtype")
