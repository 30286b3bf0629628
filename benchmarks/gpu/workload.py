"""The model and the requests on which the engine and its peer are timed."""

import numpy as np

from benchmarks.gpu.device import IS_TOY

LLAMA_8B = {
    "model_type": "llama",
    "architectures": ["LlamaForCausalLM"],
    "vocab_size": 128_256,
    "hidden_size": 4096,
    "intermediate_size": 14_336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 32_768,
    "rope_theta": 500_000.0,
}
_TOY = {
    "vocab_size": 64,
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
    "num_key_value_heads": 1,
    "max_position_embeddings": 32,
}
CONFIG = LLAMA_8B | _TOY if IS_TOY else LLAMA_8B
TOY_SETTINGS = {"dtype": "float16", "kv_cache_memory_bytes": 5 << 10}
REQUESTS, PROMPT_TOKENS, NEW_TOKENS = (2, 5, 4) if IS_TOY else (256, 256, 128)

_random = np.random.default_rng(0)


def fresh_prompts(tokens: int = PROMPT_TOKENS, requests: int = REQUESTS) -> list[list[int]]:
    """No two calls share a prefix, so no cache is hit."""
    return _random.integers(CONFIG["vocab_size"], size=(requests, tokens)).tolist()
