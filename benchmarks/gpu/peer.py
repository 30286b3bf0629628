"""transformers' continuous batching, with the attention that it finds best on this machine."""

import torch
from transformers import AutoConfig, AutoModelForCausalLM, ContinuousBatchingConfig, GenerationConfig

from benchmarks.gpu.rig import DEVICE, DTYPE, IS_TOY
from benchmarks.gpu.workload import CONFIG, NEW_TOKENS, REQUESTS, fresh_prompts


def tokens_s() -> float:
    """From the first request's start to the last one's end, which leaves out making the cache and warming up."""
    with DEVICE:
        model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**CONFIG), dtype=DTYPE).eval()
    batching = ContinuousBatchingConfig(**({"num_blocks": 8, "max_batch_tokens": 32} if IS_TOY else {}))
    generation = GenerationConfig(max_new_tokens=NEW_TOKENS, do_sample=False, eos_token_id=-1)
    with torch.no_grad():
        outputs = list(model.generate_batch(fresh_prompts(), generation, batching).values())
    if (tokens := sum(len(output.generated_tokens) for output in outputs)) != REQUESTS * NEW_TOKENS:
        raise SystemExit(f"transformers generated {tokens:,} tokens, not {REQUESTS * NEW_TOKENS:,}.")
    return tokens / (max(output.lifespan[1] for output in outputs) - min(output.lifespan[0] for output in outputs))
