"""HiCache, the tier on the host. SGLang allocates it after its pools, for each rank."""

from kvdash_inference.capacity.result import Notice
from kvdash_inference.engines.sglang.config import SglangConfig
from kvdash_inference.errors import InputError
from kvdash_inference.hardware.units import GIB, format_bytes

_DEFAULT_RATIO = 2
# What it leaves of the host's memory where it chooses the size itself.
_RESERVE_BYTES = 10 * GIB


def require_accepted(config: SglangConfig) -> None:
    if _is_on(config) and not config.settings.enable_prefix_caching:
        message = "SGLang's host tier is a part of its radix cache. Leave out the one, or --disable-radix-cache."
        raise InputError(message, field="enable_prefix_caching")
    if _given_bytes(config) and config.shape.has_compression:
        message = "SGLang takes no size for this model's host tier. Give --enable-hierarchical-cache with"
        raise InputError(f"{message} --hicache-ratio.", field="kv_offloading_size")


def size_bytes(config: SglangConfig, pools_bytes: int, free_bytes: int) -> int:
    """`free_bytes` is what the pools leave of the device."""
    if not _is_on(config):
        return 0
    if given_bytes := _given_bytes(config):
        return given_bytes
    ratio = config.options.host_tier_ratio
    tier_bytes = int(pools_bytes * (ratio or _DEFAULT_RATIO))
    if config.device.has_unified_memory and config.release.shrinks_host_tier and not ratio:
        return min(tier_bytes, max(0, free_bytes - _RESERVE_BYTES)) or tier_bytes
    return tier_bytes


def obstacle(config: SglangConfig, tier_bytes: int, pools_bytes: int, free_bytes: int) -> Notice | None:
    """Why SGLang stops as it allocates the tier, if it does."""
    if not tier_bytes:
        return None
    if config.device.has_unified_memory and tier_bytes > free_bytes:
        headline = f"the host tier lacks {format_bytes(tier_bytes - free_bytes)} beside the weights and the pools."
        cause = f"{config.device.name}'s memory is the host's, and {headline}"
        message = f"{cause} A host tier gains nothing there, so leave it out."
        return Notice("host_tier_too_large", message, "error", headline)
    if config.release.needs_larger_host_tier and tier_bytes <= pools_bytes:
        tier, pools = format_bytes(tier_bytes), format_bytes(pools_bytes)
        headline = f"each rank's host tier of {tier} must be larger than its pools, which take {pools}."
        message = f"SGLang {config.release} stops, because {headline} Raise --hicache-size, or leave it out."
        return Notice("host_tier_too_small", message, "error", headline)
    return None


def _is_on(config: SglangConfig) -> bool:
    return config.options.has_host_tier or bool(config.settings.kv_offloading_size)


def _given_bytes(config: SglangConfig) -> int:
    """The flag counts in decimal GB for each rank, and the setting in GiB for all."""
    if _is_on(config) and config.options.host_tier_gb:
        return config.options.host_tier_gb * 10**9
    return int(config.settings.kv_offloading_size * GIB) // config.parallelism.ranks
