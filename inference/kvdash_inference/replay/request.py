"""A replay as it is asked for: the same JSON on the command line and in the API."""

from dataclasses import dataclass
from typing import Any

from kvdash_inference.advice.request import CheckRequest, read_object
from kvdash_inference.capacity.setting_values import count_up_to, parse_switch
from kvdash_inference.capacity.settings import Settings, parse_settings
from kvdash_inference.errors import InputError
from kvdash_inference.hardware.units import parse_count, parse_number

# Block ids are 32 bits wide.
MAX_DEVICE_BLOCKS = 2**31 - 2


def _parse_positive(value: object, *, field: str) -> float:
    if not 0.001 <= (number := parse_number(value, field=field)) <= 1e9:
        message = f"{field} must be from 0.001 to 1,000,000,000, not {number:g}."
        raise InputError(message, field=field)
    return number


_PARSERS: dict[str, Any] = {
    "device_blocks": count_up_to(MAX_DEVICE_BLOCKS),
    "host_blocks": parse_count,
    "serial": parse_switch,
    "step_ms": _parse_positive,
    "tokens_per_s": _parse_positive,
}

OPTIONS = tuple(_PARSERS)
# These size a pool only through a model's shape and a card's memory.
_NEED_A_MODEL = (
    *("engine", "engine_version"),
    *("kv_offloading_size", "kv_cache_memory_bytes", "gpu_memory_utilization", "cpu_offload_gb"),
)


@dataclass(frozen=True)
class ReplayRequest:
    """The pool is that of `check`, or is given in blocks, which then win."""

    check: CheckRequest | None = None
    settings: Settings = Settings()  # noqa: RUF009 (frozen)
    device_blocks: int | None = None
    host_blocks: int | None = None
    serial: bool = False
    step_ms: float | None = None
    tokens_per_s: float | None = None

    @classmethod
    def from_json(cls, given: object) -> "ReplayRequest":
        names = ("model", "engine", "engine_version", "hardware", "settings", *_PARSERS)
        fields = read_object(given, "replay", names, '{"device_blocks": 4000}')
        present = [name for name in _PARSERS if name in fields]
        values = {name: _PARSERS[name](fields.pop(name), field=name) for name in present}
        settings = parse_settings(fields.get("settings"))
        if settings.kv_offloading_size and "host_blocks" in values:
            message = "host_blocks and kv_offloading_size both size the host tier. Give one."
            raise InputError(message, field="host_blocks")
        if "model" in fields or "hardware" in fields:
            return cls(CheckRequest.from_json(fields), settings, **values)
        if "device_blocks" not in values:
            message = "Give a model and a GPU, or the size of the pool as device_blocks."
            raise InputError(message, field="model")
        named = fields | vars(settings)
        if name := next((name for name in _NEED_A_MODEL if named.get(name)), None):
            message = f"{name} needs a model and a GPU. Give them, or give sizes in blocks only."
            raise InputError(message, field=name)
        return cls(None, settings, **values)

    def to_json(self) -> dict[str, Any]:
        named = self.check.to_json() if self.check else {"settings": self.settings.to_json()}
        return named | {name: value for name in _PARSERS if (value := getattr(self, name)) is not None}
