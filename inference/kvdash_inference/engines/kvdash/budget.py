"""The bytes that are left for the cache on each pipeline stage. Host memory never enters."""

from collections.abc import Sequence
from typing import NamedTuple

from kvdash_inference.capacity.budget import Estimate, Measured
from kvdash_inference.capacity.engine_settings import EngineSettings
from kvdash_inference.capacity.result import Basis
from kvdash_inference.capacity.shape import ModelShape
from kvdash_inference.engines.kvdash.layout import PoolLayout
from kvdash_inference.engines.kvdash.offload import Offload, plan_offload
from kvdash_inference.engines.kvdash.weights import held_weights
from kvdash_inference.engines.kvdash.workspace import estimate_activations, estimate_overhead, table_bytes
from kvdash_inference.hardware.device import Device
from kvdash_inference.hardware.units import GIB, MIB

CPU_CACHE_BYTES = GIB
# Block tables up to this size count at the model's full length,
# so that most budgets do not depend on the asked one.
_SMALL_TABLES_BYTES = 16 * MIB


class RankBudget(NamedTuple):
    """One rank's memory."""

    basis: Basis
    cache: Estimate
    cache_and_tables: Estimate | None
    """The room that the two share, where the block tables are counted by the length."""
    block_bytes: int
    weights_bytes: int
    activation_bytes: int
    overhead_bytes: int
    offload: Offload
    allowed_bytes: int
    """What the engine may take of the device."""
    excess_bytes: int = 0
    """By how much a given cache overflows the device."""
    measured: Measured | None = None

    def blocks(self, cache_bytes: int) -> int:
        return 0 if self.excess_bytes else cache_bytes // self.block_bytes

    @property
    def num_blocks(self) -> int:
        return self.blocks(self.cache.likely_bytes)


def stage_budgets(
    shape: ModelShape, settings: EngineSettings, device: Device, layout: PoolLayout, measured: Sequence[Measured] = ()
) -> list[RankBudget]:
    stages = held_weights(shape, settings)
    by_stage: Sequence[Measured | None] = measured
    if len(measured) != len(stages):
        by_stage = [measured[0] if measured else None] * len(stages)
    allowed_bytes = _allowed_bytes(settings, device)
    estimated_overhead = estimate_overhead(settings, device)
    tables_bytes = table_bytes(layout, settings, device, shape.max_model_len)
    if tables_are_large := tables_bytes > _SMALL_TABLES_BYTES:
        length = min(settings.max_model_len, shape.max_model_len)
        tables_bytes = table_bytes(layout, settings, device, length)
    budgets = []
    for stage, weights, known, activations in zip(
        layout.stages, stages, by_stage, estimate_activations(shape, settings, device), strict=True
    ):
        offload = plan_offload(weights.movable_bytes, settings.cpu_offload_gb)
        weights_bytes, overhead = weights.total_bytes - offload.freed_bytes, estimated_overhead
        if known:
            weights_bytes = weights_bytes if known.weights_bytes is None else known.weights_bytes
            activations = _known_or(known.activation_bytes, activations)
            overhead = _known_or(known.overhead_bytes, overhead)
        # On a CPU or on unified memory, offloaded weights stay in the very same memory.
        resident_bytes = weights_bytes + (offload.host_bytes if device.shares_host_memory else 0)
        unloaded_bytes = allowed_bytes - resident_bytes
        # A start measures the tables among the activations.
        unmeasured_bytes = tables_bytes if not known or known.activation_bytes is None else 0
        used = activations.plus(overhead)
        room = _left_of(unloaded_bytes - unmeasured_bytes, used)
        one_request_blocks = _blocks_for_one_request(shape, settings, layout) if device.is_cpu else 0
        one_request_bytes = one_request_blocks * stage.block_bytes
        basis, cache = _cache(settings, device, known, room, one_request_bytes)
        budgets.append(
            RankBudget(
                basis=basis,
                cache=cache,
                cache_and_tables=_left_of(unloaded_bytes, used) if tables_are_large else None,
                block_bytes=stage.block_bytes,
                weights_bytes=weights_bytes,
                activation_bytes=activations.likely_bytes + unmeasured_bytes,
                overhead_bytes=overhead.likely_bytes,
                offload=offload,
                allowed_bytes=allowed_bytes,
                excess_bytes=max(0, (settings.kv_cache_memory_bytes or 0) - room.likely_bytes),
                measured=known,
            )
        )
    return budgets


def _blocks_for_one_request(shape: ModelShape, settings: EngineSettings, layout: PoolLayout) -> int:
    """With the null block."""
    return layout.blocks_for_request(min(settings.max_model_len, shape.max_model_len)) + 1


def _allowed_bytes(settings: EngineSettings, device: Device) -> int:
    if device.is_cpu:
        return device.usable_bytes // settings.parallelism.ranks
    usable_bytes = device.bytes_beside_host_cache(settings.kv_offloading_size)
    if settings.kv_cache_memory_bytes:
        return usable_bytes
    return min(usable_bytes, int(device.memory_bytes * settings.gpu_memory_utilization))


def _cache(
    settings: EngineSettings, device: Device, measured: Measured | None, room: Estimate, one_request_bytes: int
) -> tuple[Basis, Estimate]:
    if settings.kv_cache_memory_bytes:
        return "exact", Estimate.exactly(settings.kv_cache_memory_bytes)
    if measured and measured.kv_available_bytes is not None:
        return "measured", Estimate.exactly(max(0, measured.kv_available_bytes))
    if device.is_cpu:
        # A laptop's memory is not the engine's to fill.
        most_bytes = min(_allowed_bytes(settings, device) // 2, room.likely_bytes)
        affordable = one_request_bytes <= most_bytes
        wanted_bytes = max(CPU_CACHE_BYTES, one_request_bytes if affordable else 0)
        if wanted_bytes <= room.likely_bytes:
            return "measured" if measured else "exact", Estimate.exactly(wanted_bytes)
    return ("measured", Estimate.exactly(room.likely_bytes)) if measured else ("estimated", room)


def _known_or(size_bytes: int | None, estimate: Estimate) -> Estimate:
    return estimate if size_bytes is None else Estimate.exactly(size_bytes)


def _left_of(allowed_bytes: int, used: Estimate) -> Estimate:
    return Estimate(*(max(0, allowed_bytes - size_bytes) for size_bytes in reversed(used)))
