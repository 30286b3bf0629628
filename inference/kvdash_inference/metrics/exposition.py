"""The samples of a /metrics page, by the engine that each is of."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from math import inf
from typing import NamedTuple

from kvdash_inference.errors import InputError
from kvdash_inference.metrics.facts import MAX_COUNT
from kvdash_inference.metrics.histogram import histogram_counters

MAX_ENGINES = 256
MAX_BUCKETS = 200

ENGINE_LABELS = ("model_name", "engine_type", "engine", "dp_rank")
# Every rank of one engine may report that engine's figures again.
RANK_LABELS = frozenset({"tp_rank", "pp_rank", "moe_ep_rank"})

Labels = tuple[tuple[str, str], ...]


class MetricSample(NamedTuple):
    labels: Mapping[str, str]
    value: float


class Exposition:
    """Samples by the name of their family, without the engine's prefix."""

    def __init__(self, samples: Mapping[str, list[MetricSample]]) -> None:
        self._samples = samples

    def engines(self, *names: str) -> dict[str, "Exposition"]:
        """By name, each engine that reports the first of these families that any does."""
        found = sorted({_engine_labels(sample) for sample in self._first(names)})
        if len(found) > MAX_ENGINES:
            raise InputError(f"Its /metrics reports more than {MAX_ENGINES} engines.")
        shares: dict[Labels, defaultdict[str, list[MetricSample]]] = {engine: defaultdict(list) for engine in found}

        @cache
        def owners(labels: Labels) -> list[Labels]:
            return [engine for engine in found if _agree(dict(engine), labels)]

        for name, samples in self._samples.items():
            # A counter of the whole server goes to one engine, so that their sum counts it once.
            most_owners = 1 if name.endswith(("_total", "_bucket", "_sum", "_count")) else None
            for sample in samples:
                for engine in owners(_engine_labels(sample))[:most_owners]:
                    shares[engine][name].append(sample)
        return {_engine_name(engine): Exposition(shares[engine]) for engine in found}

    def gauge(self, *names: str) -> float | None:
        """Of an old and a new name for one figure, only the first that is there counts."""
        return max((sample.value for sample in self._first(names)), default=None)

    def counter(self, *names: str, **labels: str) -> int | None:
        """Added up over its labels, but counted once for an engine's ranks."""
        samples = [sample for sample in self._first(names) if labels.items() <= sample.labels.items()]
        return int(_total(samples)) if samples else None

    def buckets(self, name: str) -> dict[float, int]:
        """By each bound of a histogram, the observations that are at most that."""
        by_bound = defaultdict(list)
        for sample in self._first([f"{name}_bucket"]):
            with suppress(ValueError):
                bound = float(sample.labels.get("le", ""))
                if 0 <= bound < MAX_COUNT or bound == inf:
                    by_bound[bound].append(sample)
        if len(by_bound) > MAX_BUCKETS:
            raise InputError(f"Its {name} has more than {MAX_BUCKETS} buckets.")
        return {bound: int(_total(samples)) for bound, samples in by_bound.items()}

    def histogram(self, latency: str, *names: str) -> dict[str, int]:
        """As a reading's counters."""
        for name in names:
            if (sums := self._first([f"{name}_sum"])) and (buckets := self.buckets(name)):
                return histogram_counters(latency, buckets, _total(sums))
        return {}

    def labels(self, *names: str) -> Mapping[str, str]:
        return next((sample.labels for sample in self._first(names)), {})

    def _first(self, names: Iterable[str]) -> list[MetricSample]:
        return next((self._samples[name] for name in names if self._samples.get(name)), [])


def histogram_families(*names: str) -> list[str]:
    return [f"{name}_{part}" for name in names for part in ("bucket", "sum")]


def _total(samples: list[MetricSample]) -> float:
    if len(samples) == 1:
        return samples[0].value
    series: dict[frozenset[tuple[str, str]], float] = {}
    for sample in samples:
        key = frozenset(item for item in sample.labels.items() if item[0] not in RANK_LABELS)
        series[key] = max(series.get(key, 0), sample.value)
    return sum(series.values())


def _agree(engine: Mapping[str, str], labels: Labels) -> bool:
    return all(engine.get(key, value) == value for key, value in labels)


def _engine_name(labels: Labels) -> str:
    return "/".join(value for _, value in labels)[:200]


def _engine_labels(sample: MetricSample) -> Labels:
    return tuple((label, sample.labels[label]) for label in ENGINE_LABELS if label in sample.labels)
