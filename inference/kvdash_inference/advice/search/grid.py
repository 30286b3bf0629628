"""Models against hardware: how many users each pair holds at one context."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from kvdash_inference.advice.checker import Checker
from kvdash_inference.advice.default_engine import with_default_engine
from kvdash_inference.advice.lookup import Lookup
from kvdash_inference.advice.request import CheckRequest, Hardware
from kvdash_inference.advice.search.replica import size_replica, with_measurements
from kvdash_inference.capacity.parallel import widest_split
from kvdash_inference.capacity.result import Verdict
from kvdash_inference.capacity.settings import Settings
from kvdash_inference.hardware.device import Device

MAX_MODELS, MAX_CARDS, MAX_COUNT = 50, 32, 64
POPULAR_MODELS = (
    "Qwen/Qwen3-4B",
    "meta-llama/Llama-3.1-8B-Instruct",
    "Qwen/Qwen3-8B-AWQ",
    "google/gemma-3-12b-it",
    "Qwen/Qwen3-14B",
    "openai/gpt-oss-20b",
    "mistralai/Mistral-Small-3.1-24B-Instruct-2503",
    "google/gemma-3-27b-it",
    "Qwen/Qwen3.5-27B",
    "Qwen/Qwen3-30B-A3B-FP8",
    "Qwen/Qwen3-32B-AWQ",
    "Qwen/Qwen3-32B",
    "nvidia/Llama-3.1-70B-Instruct-FP8",
    "meta-llama/Llama-3.3-70B-Instruct",
    "openai/gpt-oss-120b",
)
POPULAR_CARDS = ("RTX-3060-12GB", "L4", "RTX-4090", "RTX-5090", "L40S", "A100-80GB", "H100-80GB", "H200", "B200")
_MANY_USERS = 256


@dataclass(frozen=True)
class Cell:
    request: CheckRequest
    users: int
    """As its check counts them."""
    verdict: Verdict = "refused"
    may_run_out: bool = False


@dataclass(frozen=True)
class GridRow:
    model: str
    context: int
    """As asked, or the model's own limit if that is less."""
    cells: list[Cell]

    @property
    def engines(self) -> str:
        """The titles of those that answer in its cells."""
        return ", ".join(dict.fromkeys(cell.request.sized_engine.title for cell in self.cells))

    def to_json(self) -> dict[str, Any]:
        cells = [
            {"gpu": cell.request.hardware.gpu, **vars(cell), "request": cell.request.to_json()} for cell in self.cells
        ]
        return {"model": self.model, "context": self.context, "cells": cells}


@dataclass(frozen=True)
class ModelGrid:
    models: Sequence[str]
    devices: Sequence[Device]
    context: int
    count: int = 1
    engine: str | None = None
    """None for each cell's default."""
    engine_version: str | None = None

    def rows(self, lookup: Lookup) -> list[GridRow]:
        return [self._row(model, lookup) for model in self.models]

    def _row(self, model: str, lookup: Lookup) -> GridRow:
        probe = self._request(model, self.devices[0], Settings())
        checker = Checker(probe, lookup, devices=self.devices)
        context = min(self.context, checker.shape.max_model_len)
        split = widest_split(checker.shape, self.count)
        settings = Settings(max_model_len=context, **split.to_settings())
        requests = [_named(self._request(model, device, settings), checker) for device in self.devices]
        engines = dict.fromkeys(request.engine for request in requests)
        checkers = {name: with_measurements(checker, replace(probe, engine=name), [split]) for name in engines}
        return GridRow(model, context, [_cell(checkers[each.engine](each), each) for each in requests])

    def _request(self, model: str, device: Device, settings: Settings) -> CheckRequest:
        hardware = Hardware(device.name, self.count)
        return CheckRequest(model, hardware, settings, self.engine, self.engine_version)


def _named(request: CheckRequest, checker: Checker) -> CheckRequest:
    return replace(request, engine=with_default_engine(request, checker.lookup, checker).sized_engine.name)


def _cell(checker: Checker, request: CheckRequest) -> Cell:
    # Settings for many users take memory that a tight card needs for its first.
    replica = size_replica(checker, request, _MANY_USERS) or size_replica(checker, request, 1)
    request, result = replica or (request, checker.attempt(request))
    return Cell(request, result.users, result.verdict, result.may_run_out) if result else Cell(request, 0)
