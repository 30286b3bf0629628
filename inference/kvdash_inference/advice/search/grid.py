"""Models against hardware: how many users each pair holds at one context."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from kvdash_inference.advice.changes import widest_tensor_size
from kvdash_inference.advice.checker import Checker
from kvdash_inference.advice.lookup import Lookup
from kvdash_inference.advice.request import CheckRequest, Hardware
from kvdash_inference.advice.search.reach import size_replica
from kvdash_inference.capacity.settings import Settings
from kvdash_inference.hardware.device import Device

_USERS_SIZED_FOR = 256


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
    replica = size_replica(checker, request, _USERS_SIZED_FOR)
    return Cell(replica.request, replica.users) if replica else Cell(request, 0)
