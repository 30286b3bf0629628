"""The engine that a replay stands for: its pool, its settings and its pace."""

from dataclasses import dataclass, replace

from kvdash_inference.advice.checker import Checker
from kvdash_inference.advice.default_engine import with_default_engine
from kvdash_inference.advice.lookup import Lookup
from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.advice.speed import server_of
from kvdash_inference.capacity.engine_settings import EngineSettings
from kvdash_inference.capacity.result import CheckResult
from kvdash_inference.capacity.setting_values import FLOAT_DTYPES
from kvdash_inference.engines.kvdash.defaults import resolve
from kvdash_inference.engines.kvdash.layout import Group, PoolLayout, plan_layout
from kvdash_inference.engines.registry import ENGINES, OWN_ENGINE
from kvdash_inference.errors import InputError
from kvdash_inference.replay.request import MAX_DEVICE_BLOCKS, ReplayRequest
from kvdash_inference.replay.trace import TraceLengths
from kvdash_inference.speed.pace import DEFAULT_PACE, Pace, PredictedPace

MAX_SCHEDULED_BLOCKS = 100_000_000
MAX_HELD_BLOCKS = 5_000_000
"""The scheduler keeps about 400 bytes for each."""

_ANY_LENGTH = 2**31 - 1
_OF_ANY_ENGINE = (
    *("tensor_parallel_size", "pipeline_parallel_size", "dtype", "kv_offloading_size"),
    *("max_num_seqs", "max_num_batched_tokens", "enable_prefix_caching", "enable_chunked_prefill"),
)


@dataclass(frozen=True)
class SimulatedEngine:
    layout: PoolLayout
    settings: EngineSettings
    device_blocks: int
    """Without the null block."""
    host_blocks: int
    pace: Pace
    engine: str | None = None
    """The one whose check gave the pool, if any did."""
    engine_version: str | None = None

    @property
    def stands_in_for(self) -> str | None:
        """That engine's label, unless it is our own."""
        if self.engine is None or self.engine == OWN_ENGINE.name:
            return None
        return ENGINES[self.engine].label(self.engine_version)

    @property
    def block_bytes(self) -> int | None:
        return self.layout.block_bytes_on_all_ranks or None

    @property
    def longest_tokens(self) -> int:
        return self.layout.longest_request(self.device_blocks, self.settings.max_model_len)


def set_up(request: ReplayRequest, trace: TraceLengths, lookup: Lookup) -> SimulatedEngine:
    """Blocks have the trace's own size, since its keys say nothing of any other."""
    block_size = trace.block_size or request.settings.block_size or EngineSettings.block_size
    check = request.check
    setup = _of_model(request, check, block_size, lookup) if check else _of_blocks(request, block_size)
    pace = _as_given(request, trace.pace or setup.pace)
    setup = replace(setup, pace=pace, host_blocks=request.host_blocks or setup.host_blocks)
    if not request.serial:
        _require_bounded_work(trace, setup)
    return setup


def _require_bounded_work(trace: TraceLengths, setup: SimulatedEngine) -> None:
    tokens = trace.tokens
    blocks = int(tokens[tokens <= setup.longest_tokens].sum()) // setup.layout.block_size
    if blocks > MAX_SCHEDULED_BLOCKS:
        raise InputError(
            f"The trace fills {blocks:,} blocks, and the scheduler replays at most "
            f"{MAX_SCHEDULED_BLOCKS:,}. Cut it to a shorter time, or replay it serially.",
            field="trace",
        )
    if (held_blocks := min(blocks, setup.device_blocks + setup.host_blocks)) > MAX_HELD_BLOCKS:
        raise InputError(
            f"The two tiers would hold {held_blocks:,} blocks at once, and the scheduler replays "
            f"at most {MAX_HELD_BLOCKS:,}. Make them smaller, or replay the trace serially.",
            field="trace",
        )


def _as_given(request: ReplayRequest, pace: Pace) -> Pace:
    if not (request.step_ms or request.tokens_per_s):
        return pace
    return Pace(
        step_s=request.step_ms / 1000 if request.step_ms else pace.step_s,
        token_s=1 / request.tokens_per_s if request.tokens_per_s else pace.token_s,
        source="as given" if request.step_ms and request.tokens_per_s else f"one as given, the other {pace.source}",
        copy_block_s=pace.copy_block_s,
    )


def _of_blocks(request: ReplayRequest, block_size: int) -> SimulatedEngine:
    length = request.settings.max_model_len
    length = length if isinstance(length, int) else _ANY_LENGTH
    settings = EngineSettings.over(request.settings, max_model_len=length)
    if not settings.enable_chunked_prefill:
        step_tokens = max(settings.max_num_batched_tokens, length)
        settings = replace(settings, max_num_batched_tokens=step_tokens)
    layout = PoolLayout(block_size, (Group("full"),))
    return SimulatedEngine(layout, settings, request.device_blocks or 0, 0, DEFAULT_PACE)


def _of_model(request: ReplayRequest, asked: CheckRequest, block_size: int, lookup: Lookup) -> SimulatedEngine:
    check = with_default_engine(asked.with_settings(max_model_len=asked.settings.max_model_len or "auto"), lookup)
    is_ours = check.sized_engine is OWN_ENGINE
    # Another engine keeps its own block size, which the trace's need not suit.
    check = check.with_settings(block_size=block_size) if is_ours else check
    checker = Checker(check, lookup, lookup.measurement(check))
    result = checker.answer(check)
    if result.objection or not (result.starts or request.device_blocks):
        lead = "would not start" if result.verdict == "refused" else "may not start"
        raise InputError(f"This set-up {lead}. {result.warnings[0].message}", field="hardware.gpu")
    if is_ours:
        settings = resolve(check.settings, checker.shape, checker.device, check.hardware.count)
    else:
        settings = _standing_in(result, block_size)
    layout = plan_layout(checker.shape, settings)
    if not (device_blocks := request.device_blocks):
        cache_bytes = result.kv_available_bytes * result.parallelism.context
        blocks = result.num_blocks if is_ours else cache_bytes // layout.block_bytes
        device_blocks = min(blocks - 1, MAX_DEVICE_BLOCKS)
        settings = replace(settings, max_model_len=result.max_model_len or 0)
    server = server_of(checker, check, result)
    rank_block_bytes = layout.block_bytes_on_all_ranks / result.parallelism.ranks / result.parallelism.context
    pace = PredictedPace.of(server, rank_block_bytes) if server else DEFAULT_PACE
    host_blocks = layout.host_blocks(settings.kv_offloading_size)
    return SimulatedEngine(layout, settings, device_blocks, host_blocks, pace, result.engine, result.engine_version)


def _standing_in(result: CheckResult, block_size: int) -> EngineSettings:
    """Our scheduler and layout, under the limits and formats that another engine runs with."""
    if result.caches > 1:
        raise InputError(
            f"This set-up has {result.caches} caches, and a replay fills one. Leave data parallelism "
            "out, and replay the traffic of one rank.",
            field="data_parallel_size" if result.parallelism.data > 1 else "attention_data_parallel_size",
        )
    kept = {name: result.settings[name] for name in _OF_ANY_ENGINE}
    is_eight_bit = result.settings["kv_cache_dtype"] not in FLOAT_DTYPES
    cache_dtype = "fp8" if is_eight_bit else result.settings["kv_cache_dtype"]
    return EngineSettings(result.asked_max_model_len, block_size=block_size, kv_cache_dtype=cache_dtype, **kept)
