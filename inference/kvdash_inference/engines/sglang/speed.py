"""How SGLang schedules: prompts go first and stall decoding, if the pool has room for answers."""

from collections.abc import Sequence
from functools import partial

from kvdash_inference.capacity.parallel import Parallelism
from kvdash_inference.capacity.result import CheckResult
from kvdash_inference.capacity.rounding import ceil_div
from kvdash_inference.commands.flags import Flag
from kvdash_inference.engines.base import FitRequest
from kvdash_inference.engines.sglang.config import SglangConfig, resolve_config
from kvdash_inference.engines.sglang.pools import Pools, plan_pools
from kvdash_inference.engines.sglang.windows import request_tokens
from kvdash_inference.speed.efficiency import Factors, card_factors
from kvdash_inference.speed.server import BlockBudget, Drafting, Scheduling, Server

FACTORS = Factors("current SGLang", {"kernel_s": 0.93, "launch_s": 1.11, "expert_compute": 0.92})
OLDER_KERNELS = Factors("older SGLang", {"kernel_s": 1.31, "expert_kernel_s": 1.24, "collective_s": 1.22})

_FUSES_KERNELS = (0, 5, 6)
# Its own figure starts at 0.7, falls to 0.1 over 600 steps, and rises again after a retraction.
_RESERVED_SHARE = 0.4


def server(request: FitRequest, result: CheckResult) -> Server:
    config = resolve_config(request)
    factors = [card_factors(config.device), FACTORS]
    if config.release.number < _FUSES_KERNELS:
        factors.append(OLDER_KERNELS)
    # Its data parallelism makes whole copies. Only attention groups share experts.
    asked = config.parallelism
    parallelism = Parallelism(config.attention_ranks, asked.pipeline, asked.attention_data, expert=asked.expert)
    return Server(
        config.shape,
        config.device,
        result,
        parallelism,
        _pool(config, result),
        _scheduling(config, result, request.flags),
        tuple(factors),
        Drafting.of(max(0, config.draft_tokens - 1), config.drafter),
    )


def _pool(config: SglangConfig, result: CheckResult) -> BlockBudget:
    """Its state slots are in `max_num_seqs`."""
    plan = plan_pools(config, range(len(config.shape.layers)))
    pools = plan.pools(result.kv_available_bytes * config.parallelism.pipeline) if plan else Pools()
    return BlockBudget(result.num_blocks, partial(_pages, config, pools), result.block_size)


def _pages(config: SglangConfig, pools: Pools, tokens: int) -> float:
    """Where a request fills the window pool faster, it counts as that share of the full one."""
    if pools.window_tokens:
        tokens = max(tokens, request_tokens(config, tokens) * pools.tokens // pools.window_tokens)
    return ceil_div(tokens, config.settings.block_size)


def _scheduling(config: SglangConfig, result: CheckResult, flags: Sequence[Flag]) -> Scheduling:
    graphs, options = config.graphs, config.options
    given = {flag.name: "".join(flag.values) for flag in flags}
    interval = given.get("scheduler_recv_interval", "")[:6]
    return Scheduling(
        result.settings["max_num_seqs"] // config.parallelism.attention_data,
        max(1, config.chunk_tokens),
        config.settings.enable_chunked_prefill,
        config.overlaps_steps,
        graph_requests=graphs.largest_decode * graphs.captures_decode,
        graph_tokens=graphs.prefill_tokens,
        prefills_first="enable_mixed_chunk" not in given,
        prompt_tokens=options.max_prefill_tokens,
        reserved_share=_RESERVED_SHARE,
        poll_steps=max(1, int(interval)) if interval.isdecimal() else 1,
    )
