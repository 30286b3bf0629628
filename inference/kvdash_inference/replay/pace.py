"""How long a step takes. Replay computes nothing, so this is its whole notion of time."""

from dataclasses import dataclass, replace

from kvdash_inference.capacity.engine_settings import EngineSettings
from kvdash_inference.capacity.shape import ModelShape
from kvdash_inference.capacity.weights import read_bytes_per_token
from kvdash_inference.engines.kvdash.layout import PoolLayout
from kvdash_inference.hardware.device import HOST_LINK_GB_S, Device

_BANDWIDTH_SHARE = 0.7
_COMPUTE_SHARE = 0.5


@dataclass(frozen=True)
class Pace:
    step_s: float
    token_s: float
    source: str
    """Where the figures come from, as the end of a sentence."""
    read_block_s: float = 0
    copy_block_s: float = 0

    def duration_s(self, tokens: int, active_blocks: int, copied_blocks: int = 0) -> float:
        """Copies between the tiers run beside the forward pass."""
        forward_s = self.step_s + tokens * self.token_s + active_blocks * self.read_block_s
        return max(forward_s, copied_blocks * self.copy_block_s)

    def describe(self) -> str:
        rate = f", plus its tokens at {1 / self.token_s:,.0f} a second" if self.token_s else ""
        reading = ", plus the time to read the cache in use" if self.read_block_s else ""
        return f"A step takes {self.step_s * 1000:,.1f} ms{rate}{reading}: {self.source}."


DEFAULT_PACE = Pace(0.01, 1 / 100_000, "a stand-in for a large server, since no card of known speed was named")


def estimate_pace(shape: ModelShape, settings: EngineSettings, device: Device, layout: PoolLayout) -> Pace | None:
    """A step reads the active weights and the cache once, and multiplies tokens by weights."""
    if not (device.bandwidth_gb_s and device.tflops):
        return None
    tp, pp = settings.tensor_parallel_size, settings.pipeline_parallel_size
    bytes_per_s = device.bandwidth_gb_s * 1e9 * _BANDWIDTH_SHARE
    rank_block_bytes = layout.block_bytes_on_all_ranks / tp
    return Pace(
        step_s=read_bytes_per_token(shape, tp, settings.dtype, settings.quantization) / bytes_per_s,
        token_s=2 * _active_weights(shape, tp) / (device.tflops * 1e12 * _COMPUTE_SHARE),
        read_block_s=rank_block_bytes / bytes_per_s,
        copy_block_s=rank_block_bytes / pp / (HOST_LINK_GB_S * 1e9),
        source=(
            f"estimated at {_BANDWIDTH_SHARE:.0%} of the {device.name}'s bandwidth and "
            f"{_COMPUTE_SHARE:.0%} of its TFLOPS, with host copies at {HOST_LINK_GB_S} GB/s"
        ),
    )


def _active_weights(shape: ModelShape, tp: int) -> int:
    plain = replace(shape, quantization=None, stored_layers=(), stored_rest=None)
    return read_bytes_per_token(plain, tp, "float16") // 2
