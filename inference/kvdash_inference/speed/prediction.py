"""What a load sees on a server, with a range and the cause of its limit."""

from kvdash_inference.capacity.latency import Limit, Speed
from kvdash_inference.speed.latencies import Latencies, rounded
from kvdash_inference.speed.load import Load
from kvdash_inference.speed.ranges import find_ranges
from kvdash_inference.speed.runs import LoadRun
from kvdash_inference.speed.server import Server
from kvdash_inference.speed.simulation import ServerActivity

# Requests that wait for less of the time than this are not limited by what they wait for.
_HELD_BACK_SHARE = 0.1
_WORTHWHILE_GAIN = 1.15


def predict(server: Server, load: Load) -> Speed:
    run = LoadRun(server, load)
    sample = run.sample()
    likely = Latencies.of(sample)
    ranges = find_ranges(run, likely, max(each.activity.peak_pool_share for each in sample))
    fewest_s, most_s = ranges.requests_s
    return Speed(
        ttft_ms=likely.ttft_ms,
        tpot_ms=likely.tpot_ms,
        output_tokens_s=rounded(likely.requests_s * load.output_len),
        ttft_range_ms=ranges.ttft_ms,
        tpot_range_ms=ranges.tpot_ms,
        output_tokens_range_s=(rounded(fewest_s * load.output_len), rounded(most_s * load.output_len)),
        requests_s=rounded(likely.requests_s),
        max_request_rate=rounded(max(run.steady.max_rate * server.copies, likely.requests_s)),
        is_sustained=run.utilization < 1,
        limited_by=_limit(run, sample[0].activity, likely),
        basis="measured" if server.correction else "estimated",
    )


def _limit(run: LoadRun, activity: ServerActivity, likely: Latencies) -> Limit:
    held_back_s = activity.held_back_s
    is_held_back = sum(held_back_s.values()) > _HELD_BACK_SHARE * activity.duration_s
    # Too high a rate fills any batch. That is its limit only if a larger one would finish more.
    if is_held_back and (run.utilization < 1 or run.steady.gain_from_room > _WORTHWHILE_GAIN):
        return max(held_back_s, key=held_back_s.__getitem__)
    decoding = likely.requests_s / run.copies * likely.tpot_ms.mean / 1000 * run.load.output_len
    return run.steady.bottleneck(decoding)
