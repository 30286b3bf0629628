"""A server as the speed model sees it. Each engine's folder fills this in from a check."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from kvdash_inference.capacity.drafting import Drafter
from kvdash_inference.capacity.parallel import Parallelism
from kvdash_inference.capacity.result import CheckResult
from kvdash_inference.capacity.shape import ModelShape
from kvdash_inference.hardware.device import Device
from kvdash_inference.speed.efficiency import Factors
from kvdash_inference.speed.load import Load


class BlockBudget(NamedTuple):
    """The pool of one data-parallel rank."""

    blocks: int
    blocks_for_request: Callable[[int], float]
    """What a request holds while it decodes at so many tokens."""
    block_tokens: int
    """A prefix is reused in whole blocks."""


class Scheduling(NamedTuple):
    """How the scheduler of one data-parallel rank fills its steps."""

    max_requests: int
    step_tokens: int
    chunks_prompts: bool
    overlaps: bool
    """It plans a step while the last one runs. That hides the host, and delays a new request."""
    graph_requests: int
    """The largest decode step that replays a CUDA graph."""
    graph_tokens: int = 0
    """The largest step with a prompt in it that does."""
    prefills_first: bool = False
    """Decoding stalls while any prompt can run. Otherwise they share each step."""
    prompt_tokens: int | None = None
    """No further prompt joins a step that has so many tokens."""
    reserved_share: float = 0
    """The share of the answers' remaining tokens for which it keeps room when it admits."""
    poll_steps: int = 1
    """The decode steps between two looks for new requests."""
    fills_pipeline: bool = True
    """Each pipeline stage works on a batch of its own. Otherwise one step passes through all."""


class Drafting(NamedTuple):
    """Speculative decoding."""

    tokens: int
    model: ModelShape | None = None
    """What runs for each drafted token. None where drafts are looked up."""

    @classmethod
    def of(cls, tokens: int, drafter: Drafter | None = None) -> "Drafting | None":
        if not (tokens and drafter):
            return cls(tokens) if tokens else None
        # Each drafted token passes through one head, however many the checkpoint has.
        layers = drafter.layers[:1] if drafter.method == "mtp" else drafter.layers
        vocabulary = drafter.shape.draft_vocab_size or drafter.shape.vocab_size
        return cls(tokens, replace(drafter.shape, layers=layers, vocab_size=vocabulary))


class Correction(NamedTuple):
    """How a user's measurements have moved the estimate."""

    slowdown: float
    """Steps take so many times as long as estimated."""
    measurements: int
    nearest: Load
    doubt: float
    """From 0 at a measured load to 1 far from all of them."""


@dataclass(frozen=True)
class Server:
    shape: ModelShape
    device: Device
    sized: CheckResult
    """It gives the formats, the size of the cache and the number of replicas."""
    parallelism: Parallelism
    """Of one copy. Its data-parallel ranks share experts, and so take every step together."""
    pool: BlockBudget
    scheduling: Scheduling
    factors: tuple[Factors, ...]
    """Those of the card's generation, of the engine, and of any correction."""
    drafting: Drafting | None = None
    correction: Correction | None = None

    def scaled(self, *, decode: float = 1, prefill: float = 1) -> "Server":
        """With steps that take so many times as long."""
        scale = Factors("scale", {"decode_time": decode, "prefill_time": prefill})
        return replace(self, factors=(*self.factors, scale))

    @property
    def copies(self) -> int:
        """Replicas and data-parallel ranks that work apart, each on its share of a load."""
        return self.sized.replicas * self.sized.parallelism.ranks // self.parallelism.ranks

    @property
    def lanes(self) -> int:
        """The batches under way in one copy: one for each pipeline stage of each of its ranks."""
        return self.parallelism.data * (self.parallelism.pipeline if self.scheduling.fills_pipeline else 1)

    @property
    def max_running(self) -> int:
        return self.scheduling.max_requests * self.parallelism.data

    @property
    def step_tokens(self) -> int:
        """Of all lanes together."""
        return self.scheduling.step_tokens * self.lanes

    def reused_tokens(self, prefix_tokens: int) -> int:
        """What a request need not compute of a prefix that another has."""
        is_cached = self.sized.settings["enable_prefix_caching"]
        return prefix_tokens - prefix_tokens % self.pool.block_tokens if is_cached else 0

    def shared_blocks(self, reused_tokens: int) -> float:
        """Windows and recurrent state move on, so only layers that keep every token share any."""
        blocks_for, beyond_windows = self.pool.blocks_for_request, self.shape.window_tokens + self.pool.block_tokens
        return reused_tokens and blocks_for(beyond_windows + reused_tokens) - blocks_for(beyond_windows)
