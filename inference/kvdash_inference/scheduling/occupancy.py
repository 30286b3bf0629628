"""How full the cache and the queue are, and what has happened since the start."""

from dataclasses import asdict, dataclass
from typing import Any


@dataclass(frozen=True)
class Occupancy:
    """Active, cached and free blocks add up to `total_blocks`, which leaves out the null block."""

    total_blocks: int
    active_blocks: int
    cached_blocks: int
    free_blocks: int
    active_by_kind: dict[str, int]
    block_bytes: int
    host_total_blocks: int
    host_used_blocks: int
    running: int
    waiting: int
    prompt_tokens: int
    cached_tokens: int
    host_cached_tokens: int
    preemptions: int
    recomputed_tokens: int
    finished_requests: int

    def to_json(self) -> dict[str, Any]:
        return asdict(self)
