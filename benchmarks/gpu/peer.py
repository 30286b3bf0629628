"""transformers' continuous batching, with the attention that it finds best on this machine."""

import torch
from transformers import AutoConfig, AutoModelForCausalLM, ContinuousBatchingConfig, GenerationConfig

from benchmarks.gpu.device import DEVICE, DTYPE, IS_TOY
from benchmarks.gpu.workload import CONFIG, NEW_TOKENS, REQUESTS, fresh_prompts


def measure() -> tuple[float, str]:
    """Its tokens a second, and the attention that it used: it is much slower without
    FlashAttention.

    The time runs from the first request's start to the last one's end, and so leaves out warm-up.
    """
    with DEVICE:
        model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**CONFIG), dtype=DTYPE).eval()
    used: set[str] = set()
    model.model.register_forward_pre_hook(lambda *_: used.add(model.config._attn_implementation))
    batching = ContinuousBatchingConfig(**({"num_blocks": 8, "max_batch_tokens": 32} if IS_TOY else {}))
    generation = GenerationConfig(max_new_tokens=NEW_TOKENS, do_sample=False, eos_token_id=-1)
    with torch.no_grad():
        outputs = list(model.generate_batch(fresh_prompts(), generation, batching).values())
    if (tokens := sum(len(output.generated_tokens) for output in outputs)) != REQUESTS * NEW_TOKENS:
        raise SystemExit(f"transformers gave {tokens:,} tokens, not {REQUESTS * NEW_TOKENS:,}.")
    starts_s, ends_s = zip(*(output.lifespan for output in outputs), strict=True)
    return tokens / (max(ends_s) - min(starts_s)), ", ".join(used)
