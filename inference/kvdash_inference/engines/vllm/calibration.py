"""The figures of the estimate that come from measurement rather than from vLLM's source.

They are fitted to start-ups of vLLM 0.19.0 on H100s; `python -m benchmarks.accuracy` fits them
again.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Calibration:
    kernels_gib: float = 0.25
    """What libraries and compiled kernels take outside torch, on a lone card."""
    kernels_in_pipeline_gib: float = 0.07
    """The same in a pipeline, where most of it is loaded before vLLM starts to count."""
    nvlink_buffers_gib: float = 1.82
    """The all-reduce buffers of two ranks joined by NVLink."""
    nvlink_buffers_per_rank_gib: float = 0.045
    hidden_copies: float = 3.8
    """Tensors of the hidden size that are alive beside a layer's widest ones."""


CALIBRATION = Calibration()
