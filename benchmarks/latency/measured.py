"""The measured runs of `data/latency_runs.csv`, each as the check that a user would make of it."""

import csv
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from kvdash_inference.advice.check import check
from kvdash_inference.advice.checker import Checker
from kvdash_inference.advice.lookup import Lookup
from kvdash_inference.advice.request import CheckRequest, ModelReference
from kvdash_inference.advice.speed import server_of
from kvdash_inference.capacity.shape import ModelShape
from kvdash_inference.capacity.shape_json import shape_from_json
from kvdash_inference.errors import InputError
from kvdash_inference.speed.load import LOAD_FIELDS, Load
from kvdash_inference.speed.server import Server

DATA = Path(__file__).parents[1] / "data"
_PROGRAMS = {"sglang": "python -m sglang.launch_server --model-path"}


@cache
def _shapes() -> dict[str, ModelShape]:
    entries = map(json.loads, (DATA / "latency_models.jsonl").read_text().splitlines())
    return {entry["name"]: shape_from_json(entry["shape"]) for entry in entries}


class MeasuredModels(Lookup):
    def model(self, model: ModelReference, revision: str | None) -> ModelShape:
        return _shapes()[str(model)]


@dataclass(frozen=True, eq=False)
class MeasuredRun:
    row: Mapping[str, str]

    @property
    def trust(self) -> str:
        """`high` or `medium` for a public run, and `own` for one of ours on an H100."""
        return self.row["trust"]

    @property
    def architecture(self) -> str:
        """Quantisations and sizes of one model count as one, and so do Kimi K2 and DeepSeek V3."""
        family = _shapes()[self.row["model"]].family
        return "deepseek_v3" if family.startswith("kimi") else family

    @cached_property
    def load(self) -> Load:
        return Load.from_json({name: value for name, value in self.row.items() if name in LOAD_FIELDS})

    @cached_property
    def request(self) -> CheckRequest:
        row = self.row
        return CheckRequest.from_json(
            {
                "command": f"{_PROGRAMS.get(row['engine'], 'vllm serve')} {row['model']} {row['flags']}",
                "engine": row["engine"],
                "engine_version": row["version"],
                "hardware": {"gpu": row["gpu"], "count": row["gpus"]},
                "load": self.load.to_json(),
            }
        )

    @cached_property
    def server(self) -> Server | None:
        """None where the check gives no speed."""
        try:
            result = check(self.request, MeasuredModels(), remedies=False)
        except InputError:
            return None
        return result.speed and server_of(Checker(self.request, MeasuredModels()), self.request, result)


def measured_runs() -> Iterator[MeasuredRun]:
    return map(MeasuredRun, csv.DictReader((DATA / "latency_runs.csv").read_text().splitlines()))
