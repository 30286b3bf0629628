"""Which replica was last sent a prompt's beginning, and so is likely to hold its blocks."""

import hashlib
import json
from collections import OrderedDict
from collections.abc import Sequence

from kvdash.fleet.gateway.bodies import RoutingFields

SHORTEST_PREFIX_BYTES = 64
MAX_PREFIXES = 200_000


def prefix_digests(fields: RoutingFields, salt: str) -> list[str]:
    """Digests of the prompt's first 64, 128, 256... bytes. The gateway has no tokenizer, and needs none for this."""
    prompt = memoryview(fields.messages or fields.prompt)
    digest = hashlib.blake2b(json.dumps([fields.model, salt]).encode(), digest_size=8)
    digest.update(fields.cache_salt)
    digests = []
    start, stop = 0, SHORTEST_PREFIX_BYTES
    while stop <= len(prompt):
        digest.update(prompt[start:stop])
        digests.append(digest.hexdigest())
        start, stop = stop, 2 * stop
    return digests


class Affinity:
    def __init__(self) -> None:
        self._holders: OrderedDict[str, int] = OrderedDict()

    def holder(self, digests: Sequence[str]) -> int | None:
        """The replica that was sent the longest of these prefixes."""
        return next((self._holders[digest] for digest in reversed(digests) if digest in self._holders), None)

    def remember(self, digests: Sequence[str], replica_id: int) -> None:
        for digest in digests:
            self._holders[digest] = replica_id
            self._holders.move_to_end(digest)
        while len(self._holders) > MAX_PREFIXES:
            self._holders.popitem(last=False)
