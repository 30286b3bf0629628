"""Parses the few families that matter out of a /metrics page."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable

from prometheus_client.parser import text_string_to_metric_families

from kvdash_inference.errors import InputError
from kvdash_inference.metrics.exposition import Exposition, MetricSample

MAX_SAMPLES = 20_000
MAX_VALUE = 2**53


def parse_page(text: str, prefix: str, names: Iterable[str]) -> Exposition:
    """Histograms make up nearly all of a page, so only the wanted lines reach the parser."""
    # The prefix comes as `name:` or `name_`, and under Ray as `ray_name_`.
    wanted = re.compile(rf"^(?:ray_)?{prefix}[:_]((?:{'|'.join(names)})[{{ ].*)", re.MULTILINE)
    lines = wanted.findall(text)
    if len(lines) > MAX_SAMPLES:
        raise InputError(f"Its /metrics has more than {MAX_SAMPLES:,} samples about the cache.")
    samples = defaultdict(list)
    try:
        for family in text_string_to_metric_families("\n".join(lines)):
            for sample in family.samples:
                if math.isfinite(sample.value) and 0 <= sample.value < MAX_VALUE:
                    samples[sample.name].append(MetricSample(sample.labels, sample.value))
    except (ValueError, IndexError, OverflowError) as error:
        raise InputError("Its /metrics is not in Prometheus's text format.") from error
    return Exposition(samples)


def process_start_s(text: str) -> float | None:
    return parse_page(text, "process", ["start_time_seconds"]).gauge("start_time_seconds")
