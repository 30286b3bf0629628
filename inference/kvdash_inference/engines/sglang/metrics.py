"""SGLang's metrics. It counts tokens rather than blocks, and calls a preemption a retraction."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

from kvdash_inference.engines.sglang import listing
from kvdash_inference.engines.sglang.syntax import find_syntax
from kvdash_inference.logs.startup_log import as_flag
from kvdash_inference.metrics import facts
from kvdash_inference.metrics.exposition import Exposition, histogram_families
from kvdash_inference.metrics.facts import Facts
from kvdash_inference.metrics.metrics_format import Ask, MetricsFormat, reported
from kvdash_inference.metrics.reading import Reading

# A hybrid model has several pools, and `token_usage` is then the usage of the fullest.
USAGE, FULL_ATTENTION_USAGE = "token_usage", "full_token_usage"
OTHER_POOLS = {"sliding window": ("window_token_usage", "swa_token_usage"), "Mamba": ("mamba_usage",)}
POOL, EVICTABLE = "max_total_num_tokens", "kv_evictable_tokens"
HOST_POOL, HOST_USED = "hicache_host_total_tokens", "hicache_host_used_tokens"
RUNNING, WAITING = "num_running_reqs", "num_queue_reqs"
PROMPT, CACHED, HIT_RATE = "prompt_tokens_total", "cached_tokens_total", "cache_hit_rate"
RETRACTIONS, RETRACTED_NOW = "num_retracted_requests_total", "num_retracted_reqs"
REQUESTS, OUTPUT_TOKENS = ("num_requests_total", "e2e_request_latency_seconds_count"), "generation_tokens_total"
TTFT = "time_to_first_token_seconds"
# The first has an observation for each request. The older two have one for each token.
TPOT = ("request_time_per_output_token_seconds", "inter_token_latency_seconds", "time_per_output_token_seconds")

_SPELLED = {each.flag: name for name, each in find_syntax(None).spellings.items() if each.flag}
_UNSPELLED = ("enable_prefix_caching", "enable_chunked_prefill", "enable_expert_parallel", "async_scheduling")
SETTINGS = _SPELLED | {name: name for name in _UNSPELLED} | {"max_loras_per_batch": "max_loras"}


def read(engine: Exposition) -> Reading:
    pool, host_pool = engine.gauge(POOL), engine.gauge(HOST_POOL)
    # These counters appear at their first increase. A family beside each shows that it will.
    retractions = engine.counter(RETRACTIONS) or _zero_if(engine.gauge(RETRACTED_NOW))
    prompt = engine.counter(PROMPT) or _zero_if(pool)
    cached = engine.counter(CACHED) or _zero_if(pool)
    host_cached = engine.counter(CACHED, cache_source="host") or _zero_if(host_pool)
    usages = {name: engine.gauge(*families) for name, families in OTHER_POOLS.items()}
    other_pools = {name: min(1, usage) for name, usage in usages.items() if usage}
    usage = engine.gauge(FULL_ATTENTION_USAGE, USAGE) if other_pools else engine.gauge(USAGE)
    return Reading(
        usage=min(1, usage or 0),
        other_pools=other_pools,
        running=engine.gauge(RUNNING) or 0,
        waiting=engine.gauge(WAITING) or 0,
        cached_usage=_share(engine.gauge(EVICTABLE), pool),
        host_usage=_share(engine.gauge(HOST_USED), host_pool),
        reported_hit_rate=engine.gauge(HIT_RATE),
        pool_size=facts.count(pool),
        host_pool_size=facts.count(host_pool),
        counters=reported(
            preemptions=retractions,
            prompt_tokens=prompt,
            cached_tokens=cached,
            host_cached_tokens=host_cached,
            requests=engine.counter(*REQUESTS) or _zero_if(pool),
            input_tokens=prompt,
            output_tokens=engine.counter(OUTPUT_TOKENS) or _zero_if(pool),
            **engine.histogram("ttft", TTFT),
            **engine.histogram("tpot", *TPOT),
        ),
    )


def _zero_if(present: float | None) -> int | None:
    return None if present is None else 0


def _share(part: float | None, whole: float | None) -> float | None:
    return min(1, part / whole) if part is not None and whole else None


def read_facts(engines: Sequence[Exposition]) -> Facts:
    tokens = facts.count(min(engine.gauge(POOL) or 0 for engine in engines))
    return Facts(served_name=facts.text(engines[0].labels(USAGE).get("model_name")), kv_tokens=tokens)


async def describe(ask: Ask) -> Facts:
    """The answer holds the server's API key too, so only named fields are kept."""
    info = await ask("/server_info") or await ask("/get_server_info")
    version = facts.text(info.get("version"))
    if info.get("context_length") is None:
        match (await ask("/v1/models")).get("data"):
            case [Mapping() as card, *_]:
                info = {**info, "context_length": card.get("max_model_len")}
    typed = listing.as_typed(info)
    settings = facts.settings(typed, SETTINGS)
    return Facts(
        version=version,
        model=facts.text(info.get("model_path")),
        kv_tokens=facts.count(info.get(POOL)),
        settings={name: value for name, value in settings.items() if value != listing.DEFAULTS.get(name)},
        flags=_memory_flags(typed, version) or None,
    )


def _memory_flags(typed: Mapping[str, Any], version: str | None) -> str:
    """A value that a check does not count is kept too, so that the check says so."""
    syntax = find_syntax(version)
    given = {name: typed[name] for name, default in listing.DEFAULTS.items() if typed.get(name) not in (None, default)}
    flags = (as_flag(name, value) for name, value in given.items() if (option := syntax.option(name)) and option.effect)
    return syntax.line([flag for flag in flags if syntax.without_secret(flag) == flag])


USAGES = (USAGE, FULL_ATTENTION_USAGE, *chain(*OTHER_POOLS.values()))
GAUGES = (POOL, EVICTABLE, HOST_POOL, HOST_USED, RUNNING, WAITING, HIT_RATE, RETRACTED_NOW)
FAMILIES = (*USAGES, *GAUGES, PROMPT, CACHED, RETRACTIONS, *REQUESTS, OUTPUT_TOKENS, *histogram_families(TTFT, *TPOT))
METRICS_FORMAT = MetricsFormat(
    "sglang",
    FAMILIES,
    [USAGE],
    read,
    read_facts,
    describe,
    counts_blocks=False,
    disaggregation_flag="disaggregation_mode",
    when_absent="SGLang leaves that out until it has served a request.",
    when_not_served="SGLang needs --enable-metrics.",
    reports_flags=True,
)
