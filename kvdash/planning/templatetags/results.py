"""The geometry of a result's bars, and how each of its figures is known."""

from dataclasses import dataclass
from typing import Any

from django import template

from kvdash_inference.capacity.latency import format_figure, format_range
from kvdash_inference.capacity.result import CheckResult
from kvdash_inference.engines.registry import ENGINES, SIZED_ENGINES, titles_with

register = template.Library()
register.simple_tag(titles_with)
register.filter("figure", format_figure)
register.filter("figure_range", format_range)

# A small model in a machine's whole memory would be a sliver.
_LEAST_READABLE_SHARE = 0.1
_ROOM_AFTER_A_CUT = 1.25


@dataclass(frozen=True)
class Part:
    label: str
    series: str
    size_bytes: int
    basis: str
    x: str
    width: str


@register.filter
def engine_label(result: CheckResult) -> str:
    return ENGINES[result.engine].label(result.engine_version)


@register.filter
def engine_title(name: str) -> str:
    return ENGINES[name].title if name else ""


@register.filter
def bars(result: CheckResult) -> dict[str, Any]:
    """The device's and the host's bars share one scale, so that their sizes can be compared."""
    memory = result.memory
    is_cut = memory.used_bytes < memory.device_bytes * _LEAST_READABLE_SHARE
    shown_bytes = int(memory.used_bytes * _ROOM_AFTER_A_CUT) if is_cut else memory.device_bytes
    scale_bytes = max(shown_bytes, memory.used_bytes, result.host_weights_bytes + result.host_cache_bytes)
    spare_label = SIZED_ENGINES[result.engine].spare_memory_label
    device = [
        ("Weights", "series-1", memory.weights_bytes, memory.weights_basis),
        ("Activations", "series-4", memory.activation_bytes, memory.activation_basis),
        ("Overhead", "series-6", memory.overhead_bytes, memory.overhead_basis),
        ("KV cache", "series-2", memory.cache_bytes, result.basis),
        (spare_label, "series-free", max(0, memory.device_bytes - memory.used_bytes), ""),
    ]
    host = [
        ("Offloaded weights", "series-1", result.host_weights_bytes, "exact"),
        ("Evicted blocks", "series-3", result.host_cache_bytes, "exact"),
    ]
    return {
        "device": _laid_out([part for part in device if part[2] or part[0] == "KV cache"], scale_bytes),
        "cut_at_bytes": scale_bytes if scale_bytes < memory.device_bytes else None,
        "host": _laid_out([part for part in host if part[2]], scale_bytes),
        "over_bytes": max(0, memory.used_bytes - memory.device_bytes),
        "device_end": _share(memory.device_bytes, scale_bytes),
        "need": _need(result),
    }


def _laid_out(parts: list[tuple[str, str, int, str]], scale_bytes: int) -> list[Part]:
    laid, start_bytes = [], 0
    for label, series, size_bytes, basis in parts:
        place = _share(start_bytes, scale_bytes), _share(size_bytes, scale_bytes)
        laid.append(Part(label, series, size_bytes, basis, *place))
        start_bytes += size_bytes
    return laid


def _need(result: CheckResult) -> dict[str, str]:
    low_bytes, high_bytes = result.kv_available_range_bytes
    sizes = {
        "needed": result.kv_needed_bytes,
        "available": result.kv_available_bytes,
        "low": low_bytes,
        "spread": high_bytes - low_bytes,
    }
    return {name: _share(size, max(high_bytes, result.kv_needed_bytes)) for name, size in sizes.items()}


def _share(size_bytes: int, scale_bytes: int) -> str:
    return f"{size_bytes / max(scale_bytes, 1):.2%}"
