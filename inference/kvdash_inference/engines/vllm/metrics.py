"""vLLM's metrics. Of each pair of names, the newer comes first."""

from collections.abc import Mapping, Sequence

from kvdash_inference.engines.vllm.pages import STATE_BLOCK_TOKENS
from kvdash_inference.engines.vllm.versions import find_release
from kvdash_inference.metrics import facts
from kvdash_inference.metrics.exposition import Exposition, histogram_families
from kvdash_inference.metrics.facts import Facts
from kvdash_inference.metrics.histogram import ZEROS
from kvdash_inference.metrics.metrics_format import Ask, MetricsFormat, reported
from kvdash_inference.metrics.reading import Reading

USAGE = ("kv_cache_usage_perc", "gpu_cache_usage_perc")
QUERIES = ("prefix_cache_queries_total", "gpu_prefix_cache_queries_total")
HITS = ("prefix_cache_hits_total", "gpu_prefix_cache_hits_total")
# Hits through any connector: the host tier's, but also a prefill server's or a remote store's.
CONNECTOR_HITS = "external_prefix_cache_hits_total"
HITS_BY_SOURCE = "prompt_tokens_cached_by_source_total"
# The second counts only what transfers have pinned. It shows that there is a host tier, no more.
HOST_USAGE, HOST_PINNED = "kv_offload_cpu_cache_resident_perc", "kv_offload_cpu_cache_usage_perc"
HIT_RATE = "gpu_prefix_cache_hit_rate"
RUNNING, WAITING, SWAPPED = "num_requests_running", "num_requests_waiting", "num_requests_swapped"
PREEMPTIONS = "num_preemptions_total"
CONFIG = "cache_config_info"
DRAFTED = "spec_decode_num_draft_tokens_total"
# The second of each is for a page from which the histograms of lengths were dropped.
REQUESTS = ("request_prompt_tokens_count", "request_success_total")
INPUT_TOKENS = ("request_prompt_tokens_sum", "prompt_tokens_total")
OUTPUT_TOKENS = ("request_generation_tokens_sum", "generation_tokens_total")
OUTPUT_LENGTHS, TTFT = "request_generation_tokens", "time_to_first_token_seconds"
REQUEST_TPOT = "request_time_per_output_token_seconds"
# Before 0.11 there are only these, which have an observation for each token.
TOKEN_TPOT = ("inter_token_latency_seconds", "time_per_output_token_seconds")

SETTINGS = {"cache_dtype": "kv_cache_dtype"} | {
    name: name
    for name in (
        "block_size",
        "gpu_memory_utilization",
        "kv_cache_memory_bytes",
        "enable_prefix_caching",
        "cpu_offload_gb",
        "kv_offloading_size",
        "num_gpu_blocks_override",
    )
}


def read(engine: Exposition) -> Reading:
    hits = engine.counter(*HITS)
    return Reading(
        usage=min(1, engine.gauge(*USAGE) or 0),
        running=engine.gauge(RUNNING) or 0,
        waiting=(engine.gauge(WAITING) or 0) + (engine.gauge(SWAPPED) or 0),
        host_usage=engine.gauge(HOST_USAGE),
        reported_hit_rate=engine.gauge(HIT_RATE),
        pool_size=facts.count(engine.labels(CONFIG).get("num_gpu_blocks")),
        counters=reported(
            preemptions=engine.counter(PREEMPTIONS),
            prompt_tokens=engine.counter(*QUERIES),
            cached_tokens=None if hits is None else hits + (engine.counter(CONNECTOR_HITS) or 0),
            host_cached_tokens=_host_hits(engine),
            requests=engine.counter(*REQUESTS),
            input_tokens=engine.counter(*INPUT_TOKENS),
            output_tokens=engine.counter(*OUTPUT_TOKENS),
            **engine.histogram("ttft", TTFT),
            **_tpot(engine),
        ),
    )


def _tpot(engine: Exposition) -> dict[str, int]:
    if by_request := engine.histogram("tpot", REQUEST_TPOT):
        # An answer of one token has no TPOT, and vLLM observes 0 for it.
        return by_request | {f"tpot {ZEROS}": engine.buckets(OUTPUT_LENGTHS).get(1, 0)}
    return engine.histogram("tpot", *TOKEN_TPOT)


def _host_hits(engine: Exposition) -> int | None:
    size_gib = facts.settings(engine.labels(CONFIG), SETTINGS).get("kv_offloading_size")
    has_native_tier = engine.gauge(HOST_PINNED) is not None
    if has_native_tier and (hits := engine.counter(HITS_BY_SOURCE, source="host")) is not None:
        return hits
    return engine.counter(CONNECTOR_HITS) if has_native_tier or size_gib else None


def read_facts(engines: Sequence[Exposition]) -> Facts:
    config = engines[0].labels(CONFIG)
    settings = facts.settings(config, SETTINGS)
    if (ranks := _data_parallel_size(engines)) > 1:
        settings["data_parallel_size"] = ranks
    if config.get("mamba_ssm_cache_dtype") != "auto":
        settings |= facts.settings(config, {"mamba_ssm_cache_dtype": "mamba_ssm_cache_dtype"})
    if config.get("enable_extensible_kv_cache") == "False":
        # A check would take the default of the extensible cache, which is all of the card.
        settings.setdefault("gpu_memory_utilization", find_release(None).default_utilization)
    blocks = _blocks_of_one_engine(engines)
    # Only newer releases state their tokens. Blocks times their size is what the older ones log.
    tokens = facts.count(config.get("kv_cache_size_tokens")) or facts.count(
        (blocks or 0) * settings.get("block_size", 0)
    )
    if settings.get("block_size") in STATE_BLOCK_TOKENS.values():
        # It reports its smallest group's, which for DeepSeek V4 is not the one that a flag sets.
        del settings["block_size"]
    served_name = facts.text(engines[0].labels(*USAGE).get("model_name"))
    drafts = engines[0].counter(DRAFTED) is not None or None
    return Facts(served_name=served_name, num_blocks=blocks, kv_tokens=tokens, settings=settings, drafts_tokens=drafts)


def _blocks_of_one_engine(engines: Sequence[Exposition]) -> int | None:
    """Under data parallelism, every engine's row carries the sum of all their blocks."""
    counts = [facts.count(engine.labels(CONFIG).get("num_gpu_blocks")) or 0 for engine in engines]
    return (counts[0] // _data_parallel_size(engines) if len(set(counts)) == 1 else min(counts)) or None


def _data_parallel_size(engines: Sequence[Exposition]) -> int:
    return len({engine.labels(*USAGE).get("engine") for engine in engines})


async def describe(ask: Ask) -> Facts:
    version, models = await ask("/version"), await ask("/v1/models")
    match models.get("data"):
        case [Mapping() as card, *_]:
            settings = facts.settings(card, {"max_model_len": "max_model_len"})
            return Facts(facts.text(version.get("version")), facts.text(card.get("root")), settings=settings)
    return Facts(facts.text(version.get("version")))


GAUGES = (*USAGE, HOST_USAGE, HOST_PINNED, HIT_RATE, RUNNING, WAITING, SWAPPED, CONFIG)
HISTOGRAMS = histogram_families(OUTPUT_LENGTHS, TTFT, REQUEST_TPOT, *TOKEN_TPOT)
TRAFFIC = (*REQUESTS, *INPUT_TOKENS, *OUTPUT_TOKENS, *HISTOGRAMS)
FAMILIES = (*GAUGES, *QUERIES, *HITS, CONNECTOR_HITS, HITS_BY_SOURCE, PREEMPTIONS, DRAFTED, *TRAFFIC)
METRICS_FORMAT = MetricsFormat(
    "vllm",
    FAMILIES,
    USAGE,
    read,
    read_facts,
    describe,
    counts_blocks=True,
    disaggregation_flag="kv_transfer_config",
    when_absent="vLLM leaves that out under --disable-log-stats.",
)
