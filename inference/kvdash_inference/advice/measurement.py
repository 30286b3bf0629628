"""What a real start had."""

from dataclasses import dataclass

from kvdash_inference.capacity.settings import Settings


@dataclass(frozen=True)
class Measurement:
    """Figures for one device, from an engine's own profile or from its log."""

    kv_available_bytes: int
    weights_bytes: int | None = None
    device_total_bytes: int | None = None
    settings: Settings | None = None
    """What the start ran with, where that is not what the check asks for."""
    is_upper_bound: bool = False
    """Whether the start ended before it had sized its cache, which would have been smaller."""
