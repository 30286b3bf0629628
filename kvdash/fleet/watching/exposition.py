"""The few families that matter in a /metrics page, by the engine that each sample is of."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cache

from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from kvdash_inference.errors import InputError

MAX_ENGINES = 256
MAX_SAMPLES = 20_000
MAX_VALUE = 2**53

ENGINE_LABELS = ("model_name", "engine_type", "engine", "dp_rank")
# Every rank of one engine may report that engine's figures again.
RANK_LABELS = frozenset({"tp_rank", "pp_rank", "moe_ep_rank"})

Labels = tuple[tuple[str, str], ...]


class Exposition:
    """Names are without their prefix: `vllm:` or `vllm_`, and under Ray `ray_vllm_`."""

    def __init__(self, samples: Mapping[str, list[Sample]]) -> None:
        self._samples = samples

    @classmethod
    def parse(cls, text: str, prefix: str, names: Iterable[str]) -> "Exposition":
        """Histograms make up nearly all of a page, so only the wanted lines reach the parser."""
        wanted = re.compile(rf"^(?:ray_)?{prefix}[:_]((?:{'|'.join(names)})[{{ ].*)", re.MULTILINE)
        lines = wanted.findall(text)
        if len(lines) > MAX_SAMPLES:
            raise InputError(f"Its /metrics has more than {MAX_SAMPLES:,} samples about the cache.")
        samples = defaultdict(list)
        try:
            for family in text_string_to_metric_families("\n".join(lines)):
                for sample in family.samples:
                    if math.isfinite(sample.value) and 0 <= sample.value < MAX_VALUE:
                        samples[sample.name].append(sample)
        except (ValueError, IndexError, OverflowError) as error:
            raise InputError("Its /metrics is not in Prometheus's text format.") from error
        return cls(samples)

    def engines(self, *names: str) -> dict[str, "Exposition"]:
        """By name, each engine that reports the first of these families that any does."""
        found = sorted({_engine_labels(sample) for sample in self._first(names)})
        if len(found) > MAX_ENGINES:
            raise InputError(f"Its /metrics reports more than {MAX_ENGINES} engines.")
        shares: dict[Labels, defaultdict[str, list[Sample]]] = {engine: defaultdict(list) for engine in found}

        @cache
        def owners(labels: Labels) -> list[Labels]:
            return [engine for engine in found if _agree(dict(engine), labels)]

        for name, samples in self._samples.items():
            # A counter of the whole server goes to one engine, so that their sum counts it once.
            most_owners = 1 if name.endswith("_total") else None
            for sample in samples:
                for engine in owners(_engine_labels(sample))[:most_owners]:
                    shares[engine][name].append(sample)
        return {_engine_name(engine): Exposition(shares[engine]) for engine in found}

    def gauge(self, *names: str) -> float | None:
        """Of an old and a new name for one figure, only the first that is there counts."""
        return max((sample.value for sample in self._first(names)), default=None)

    def counter(self, *names: str, **labels: str) -> int | None:
        """Added up over its labels, but counted once for an engine's ranks."""
        series: dict[frozenset[tuple[str, str]], float] = {}
        for sample in self._first(names):
            if labels.items() <= sample.labels.items():
                key = frozenset(item for item in sample.labels.items() if item[0] not in RANK_LABELS)
                series[key] = max(series.get(key, 0), sample.value)
        return int(sum(series.values())) if series else None

    def labels(self, *names: str) -> Mapping[str, str]:
        return next((sample.labels for sample in self._first(names)), {})

    def _first(self, names: Iterable[str]) -> list[Sample]:
        return next((self._samples[name] for name in names if self._samples.get(name)), [])


def process_start_s(text: str) -> float | None:
    return Exposition.parse(text, "process", ["start_time_seconds"]).gauge("start_time_seconds")


def _agree(engine: Mapping[str, str], labels: Labels) -> bool:
    return all(engine.get(key, value) == value for key, value in labels)


def _engine_name(labels: Labels) -> str:
    return "/".join(value for _, value in labels)[:200]


def _engine_labels(sample: Sample) -> Labels:
    return tuple((label, sample.labels[label]) for label in ENGINE_LABELS if label in sample.labels)
