"""What vLLM's profiling run depends on. Checks that differ in budget or cache format share one."""

from typing import NamedTuple

from kvdash_inference.capacity.dtypes import DTYPE_BYTES
from kvdash_inference.capacity.parallel import Parallelism
from kvdash_inference.capacity.shape import ModelShape
from kvdash_inference.engines.vllm.config import VllmConfig, generation
from kvdash_inference.engines.vllm.versions import Release
from kvdash_inference.hardware.device import Device

_MOST_EXPANDED_TOKENS = 64 * 1024


class ProfilingRun(NamedTuple):
    shape: ModelShape
    device: Device
    release: Release
    second_runner: bool
    parallelism: Parallelism
    dtype: str
    quantization: str | None
    step_tokens: int
    sequences: int
    eager: bool
    expanded_tokens: int
    """The cached context that latent attention expands at once; 0 for any other model."""

    @property
    def element_bytes(self) -> int:
        return DTYPE_BYTES[self.dtype]

    @property
    def generation(self) -> int:
        return generation(self.device)


def profiling_run(config: VllmConfig) -> ProfilingRun:
    settings = config.settings
    wanted_tokens = max(8 * settings.max_model_len, 4 * settings.max_num_seqs * settings.block_size)
    return ProfilingRun(
        config.shape,
        config.device,
        config.release,
        config.second_runner,
        settings.parallelism,
        settings.dtype,
        settings.quantization,
        settings.max_num_batched_tokens,
        settings.max_num_seqs,
        settings.enforce_eager,
        min(wanted_tokens, _MOST_EXPANDED_TOKENS) if config.shape.has_latent else 0,
    )
