"""How our engine schedules: every step decodes all running requests, and fills up with prompts."""

from kvdash_inference.capacity.result import CheckResult
from kvdash_inference.engines.base import FitRequest
from kvdash_inference.engines.kvdash.defaults import draft_tokens, resolve
from kvdash_inference.engines.kvdash.layout import plan_layout
from kvdash_inference.speed.cpu import with_cpu_rates
from kvdash_inference.speed.efficiency import Factors, card_factors
from kvdash_inference.speed.server import BlockBudget, Drafting, Scheduling, Server

FACTORS = Factors(
    "own engine",
    {
        "expert_bandwidth": 0.92,
        "cache_bandwidth": 0.95,
        "expert_compute": 0.69,
        "attention_compute": 0.69,
        "kernel_s": 1.14,
        "expert_kernel_s": 0.87,
        "launch_s": 0.84,
        "expert_launch_s": 0.34,
        "prompt_step_s": 0.44,
        "latent_compute": 0.033,
        "scan_compute": 0.088,
    },
)

_GRAPH_REQUESTS = 512


def server(request: FitRequest, result: CheckResult) -> Server:
    settings = resolve(request.settings, request.shape, request.device, request.device_count)
    layout = plan_layout(request.shape, settings)
    pool = BlockBudget(result.num_blocks - 1, layout.blocks_for_request, layout.block_size)
    is_eager = settings.enforce_eager or settings.cpu_offload_gb or settings.pipeline_parallel_size > 1
    scheduling = Scheduling(
        min(settings.max_num_seqs, settings.max_num_batched_tokens),
        settings.max_num_batched_tokens,
        settings.enable_chunked_prefill,
        overlaps=bool(settings.async_scheduling),
        graph_requests=0 if is_eager else _GRAPH_REQUESTS,
        fills_pipeline=False,
    )
    # Unless their number is given, drafts are as long as a step has room for, which no rate sums up.
    drafting = Drafting.of(draft_tokens(settings) if settings.spec_tokens else 0)
    device, factors = request.device, [card_factors(request.device)]
    if device.is_cpu:
        device = with_cpu_rates(device, settings.parallelism.ranks)
    else:
        factors.append(FACTORS)
    return Server(request.shape, device, result, settings.parallelism, pool, scheduling, tuple(factors), drafting)
