"""How vLLM schedules: every step decodes all running requests, and fills up with prompts."""

from kvdash_inference.capacity.layers import Attention
from kvdash_inference.capacity.result import CheckResult
from kvdash_inference.engines.base import FitRequest
from kvdash_inference.engines.vllm.backends import HOPPER, NOT_NVIDIA, generation
from kvdash_inference.engines.vllm.config import VllmConfig, resolve_config
from kvdash_inference.engines.vllm.graphs import captured_steps
from kvdash_inference.engines.vllm.pool import plan_pool
from kvdash_inference.engines.vllm.profiling import profiling_run
from kvdash_inference.speed.efficiency import Factors, card_factors
from kvdash_inference.speed.server import BlockBudget, Drafting, Scheduling, Server

OLDER_KERNELS = Factors("older vLLM", {"kernel_s": 1.13, "expert_kernel_s": 1.29, "collective_s": 1.07})
SECOND_RUNNER = Factors("second runner", {"piece_s": 0.55, "prompt_step_s": 0.57, "sampling_s": 0.6})
TRITON_ATTENTION = Factors("Triton attention", {"attention_compute": 0.34, "cache_bandwidth": 0.84})

_SCHEDULES_AHEAD, _FUSES_KERNELS = (0, 14), (0, 16)


def server(request: FitRequest, result: CheckResult) -> Server:
    config = resolve_config(request)
    factors = [card_factors(config.device)]
    if config.release.number < _FUSES_KERNELS:
        factors.append(OLDER_KERNELS)
    if config.second_runner:
        factors.append(SECOND_RUNNER)
    if _attends_in_triton(config):
        factors.append(TRITON_ATTENTION)
    parallelism = config.settings.parallelism
    if not config.shape.has_experts:
        parallelism = parallelism._replace(data=1)
    return Server(
        config.shape,
        config.device,
        result,
        parallelism,
        _pool(config, result.num_blocks),
        _scheduling(config),
        tuple(factors),
        Drafting.of(config.settings.spec_tokens or 0, config.drafter),
    )


def _attends_in_triton(config: VllmConfig) -> bool:
    """Before Hopper, no other kernel takes attention sinks, or the masks of Gemma's images."""
    if config.options.attention_backend:
        return config.options.attention_backend.startswith("TRITON")
    shape = config.shape
    has_sinks = any(isinstance(mixer, Attention) and mixer.sinks for mixer in shape.mixers)
    has_image_masks = shape.family.startswith("gemma") and shape.tower is not None
    return NOT_NVIDIA < generation(config.device) < HOPPER and (has_sinks or has_image_masks)


def _pool(config: VllmConfig, num_blocks: int) -> BlockBudget:
    plan = plan_pool(config)
    # Once a request decodes, a window no longer keeps the tokens of a whole step.
    windows = tuple(each._replace(held_tokens=config.shape.window_tokens) for each in plan.windows)
    return BlockBudget(num_blocks - 1, plan._replace(windows=windows).blocks_for_request, plan.block_size)


def _scheduling(config: VllmConfig) -> Scheduling:
    settings, release = config.settings, config.release
    overlaps = settings.async_scheduling
    if overlaps is None:
        overlaps = release.number >= _SCHEDULES_AHEAD and release.schedules_ahead_with(settings.spec_method)
    captured = captured_steps(profiling_run(config))
    return Scheduling(
        settings.max_num_seqs,
        settings.max_num_batched_tokens,
        settings.enable_chunked_prefill,
        overlaps,
        graph_requests=max(captured) // (1 + (settings.spec_tokens or 0)),
        graph_tokens=captured.prefill_tokens,
    )
