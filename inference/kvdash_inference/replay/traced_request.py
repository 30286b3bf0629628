"""A trace's request, as the scheduler takes it."""

from collections.abc import Sequence
from itertools import count, islice

from kvdash_inference.cache.keys import Key
from kvdash_inference.replay.trace import Arrival
from kvdash_inference.scheduling.request import Request

_UNSHARED_KEYS = count(2**63)
"""Above every key of a trace."""


class TracedRequest(Request):
    """Has lengths and keys in place of tokens. Blocks that the trace does not name are unshared."""

    def __init__(self, arrival: Arrival) -> None:
        super().__init__((), arrival.output_tokens)
        self.prompt_length = self.length = arrival.prompt_tokens
        self.arrived_s = arrival.time_s
        self._known = arrival.keys
        self.named_blocks = len(arrival.keys)

    def isolate(self) -> None:
        self._known = ()

    def _next_keys(self, first: int, stop: int, block_size: int) -> Sequence[Key]:
        known = self._known[first:stop]
        return [*known, *islice(_UNSHARED_KEYS, stop - first - len(known))]
