"""Models against hardware: how many users each pair holds at one context."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from kvdash_inference.advice.checker import Checker
from kvdash_inference.advice.hardware_changes import widest_tensor_size
from kvdash_inference.advice.lookup import Lookup
from kvdash_inference.advice.request import CheckRequest, Hardware
from kvdash_inference.advice.search.reach import size_replica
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
    """Whole contexts that the cache holds; 0 where the model does not fit."""


@dataclass(frozen=True)
class Row:
    model: str
    context: int
    """As asked, or the model's own limit if that is less."""
    cells: list[Cell]

    def to_json(self) -> dict[str, Any]:
        cells = [
            {"gpu": cell.request.hardware.gpu, "users": cell.users, "request": cell.request.to_json()}
            for cell in self.cells
        ]
        return {"model": self.model, "context": self.context, "cells": cells}


@dataclass(frozen=True)
class Grid:
    models: Sequence[str]
    devices: Sequence[Device]
    context: int
    count: int = 1
    engine: str = "kvdash"
    engine_version: str | None = None

    def rows(self, lookup: Lookup) -> list[Row]:
        return [self._row(model, lookup) for model in self.models]

    def _row(self, model: str, lookup: Lookup) -> Row:
        checker = Checker(self._request(model, self.devices[0], Settings()), lookup, devices=self.devices)
        context, tp = min(self.context, checker.shape.max_model_len), widest_tensor_size(checker.shape, self.count)
        settings = Settings(max_model_len=context, tensor_parallel_size=tp, pipeline_parallel_size=self.count // tp)
        return Row(model, context, [_cell(checker, self._request(model, device, settings)) for device in self.devices])

    def _request(self, model: str, device: Device, settings: Settings) -> CheckRequest:
        return CheckRequest(model, Hardware(device.name, self.count), settings, self.engine, self.engine_version)


def _cell(checker: Checker, request: CheckRequest) -> Cell:
    # Settings for many users take memory that a tight card needs for its first.
    replica = size_replica(checker, request, _MANY_USERS) or size_replica(checker, request, 1)
    return Cell(replica.request, replica.users) if replica else Cell(request, 0)
