"""Where the means of nine real runs in ten lie. `docs/speed.md` gives how often they do."""

from dataclasses import replace
from typing import NamedTuple

from kvdash_inference.capacity.layers import TokenMixer
from kvdash_inference.speed.efficiency import Factors
from kvdash_inference.speed.latencies import Latencies, rounded
from kvdash_inference.speed.runs import LoadRun
from kvdash_inference.speed.server import Server

# By how many times a step may be longer or shorter than predicted.
_FITTED_KIND, _OTHER_KIND, _CPU = 1.25, 1.45, 2.5
_AT_MEASURED_LOAD = 1.08
_FITTED_CARDS = "9.0", "10.0", "gfx942"
# A first token also waits for the host, whose speed no check knows, and for first-use compilation.
_TTFT_BELOW, _TTFT_ABOVE = 1.15, 1.7
# Public runs have front ends and clients that take up to 20 ms for each request of a large burst.
_SLOW_FRONT_END = Factors("slow front end", {"request_s": 20})
_LARGE_BURST = 200
# Beyond these shares of the most requests a second, or of the pool, a small error has a large effect.
_BUSY, _FULL = 0.5, 0.75


class Ranges(NamedTuple):
    ttft_ms: tuple[float, float]
    tpot_ms: tuple[float, float]
    requests_s: tuple[float, float]


def find_ranges(run: LoadRun, likely: Latencies, peak_pool_share: float) -> Ranges:
    """Latency grows in step with the time of a step, unless a queue is near. Then it is simulated."""
    error = step_error(run.server)
    ttfts = [likely.ttft_ms.mean / error, likely.ttft_ms.mean * error]
    tpots = [likely.tpot_ms.mean / error, likely.tpot_ms.mean * error]
    rates = [likely.requests_s / error, likely.requests_s * error]
    if run.rate and run.utilization < 1 and not run.total:
        rates = [likely.requests_s]  # as they arrive
    is_large_burst = run.total and run.clients >= _LARGE_BURST and _doubt(run.server) > 0
    if run.utilization > _BUSY or peak_pool_share > _FULL or is_large_burst:
        low_bytes, high_bytes = run.server.sized.kv_available_range_bytes
        slow, fast = _variant(run.server, error, low_bytes), _variant(run.server, 1 / error, high_bytes)
        if is_large_burst:
            slow = replace(slow, factors=(*slow.factors, _SLOW_FRONT_END))
        for other in (Latencies.of(LoadRun(server, run.load).sample()) for server in (slow, fast)):
            ttfts.append(other.ttft_ms.mean)
            tpots.append(other.tpot_ms.mean)
            rates.append(other.requests_s)
    if run.clients and not (run.total or run.load.range_ratio):
        # Clients with equal requests stay in step only if they started together.
        ttfts.append(1000 * run.steady.least_ttft_s)
    ttft_ends = [min(ttfts) / _TTFT_BELOW, max(ttfts) * _TTFT_ABOVE ** _doubt(run.server)]
    return Ranges(_ends(ttft_ends), _ends(tpots), _ends(rates))


def step_error(server: Server) -> float:
    """It shrinks near a load that the user has measured."""
    error: float = _AT_MEASURED_LOAD * (_estimate_error(server) / _AT_MEASURED_LOAD) ** _doubt(server)
    return error


def _doubt(server: Server) -> float:
    return server.correction.doubt if server.correction else 1


def _estimate_error(server: Server) -> float:
    """It is smaller for the kinds of set-up that the constants were fitted to."""
    device, parallelism = server.device, server.parallelism
    if device.is_cpu:
        return _CPU
    has_fast_link = device.link in ("nvlink", "xgmi") and parallelism.ranks <= device.linked_devices
    is_fitted = (
        device.capability_name in _FITTED_CARDS
        and (parallelism.ranks == 1 or has_fast_link)
        and parallelism.pipeline == parallelism.data == parallelism.context == 1
        and not server.sized.host_weights_bytes
        and not any(isinstance(mixer, TokenMixer) and mixer.indexer for mixer in server.shape.mixers)
    )
    return _FITTED_KIND if is_fitted else _OTHER_KIND


def _variant(server: Server, slowdown: float, cache_bytes: int) -> Server:
    blocks = server.pool.blocks * cache_bytes // max(1, server.sized.kv_available_bytes)
    return replace(server.scaled(decode=slowdown, prefill=slowdown), pool=server.pool._replace(blocks=blocks))


def _ends(values: list[float]) -> tuple[float, float]:
    return rounded(min(values)), rounded(max(values))
