"""Parses the few families that matter out of a /metrics page."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import lru_cache

from prometheus_client.parser import text_string_to_metric_families

from kvdash_inference.errors import InputError
from kvdash_inference.metrics.exposition import Exposition, MetricSample

MAX_SAMPLES = 50_000
MAX_VALUE = 2**53
LONGEST_REMEMBERED = 2000


def parse_page(text: str, prefix: str, names: Iterable[str]) -> Exposition:
    """Few of a page's lines are wanted, and only those reach the parser."""
    # The prefix comes as `name:` or `name_`, and under Ray as `ray_name_`.
    wanted = re.compile(rf"\n(?:ray_)?{prefix}[:_]((?:{'|'.join(names)})(?:{{.*}}|(?=[{{ ])))(.*)")
    lines = wanted.findall(f"\n{text}")
    if len(lines) > MAX_SAMPLES:
        raise InputError(f"Its /metrics has more than {MAX_SAMPLES:,} samples that kvdash reads.")
    samples = defaultdict(list)
    try:
        for series, rest in lines:
            name, labels = (_remembered_series if len(series) < LONGEST_REMEMBERED else _series)(series)
            if 0 <= (value := float(rest.split()[0])) < MAX_VALUE:
                samples[name].append(MetricSample(labels, value))
    except (ValueError, IndexError, OverflowError) as error:
        raise InputError("Its /metrics is not in Prometheus's text format.") from error
    return Exposition(samples)


def _series(text: str) -> tuple[str, Mapping[str, str]]:
    [family] = text_string_to_metric_families(f"{text} 0")
    return family.samples[0].name, family.samples[0].labels


# Labels are slow to parse, and every scrape of a server repeats them.
_remembered_series = lru_cache(maxsize=1 << 14)(_series)
