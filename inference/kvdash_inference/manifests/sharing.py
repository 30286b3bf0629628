"""Which servers run on one card."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

from kvdash_inference.manifests import accelerators
from kvdash_inference.manifests.groups import FoundServer

MOST_ON_A_CARD = 64


def with_sharing(servers: Sequence[FoundServer]) -> Iterator[FoundServer]:
    on_card: dict[Hashable, list[FoundServer]] = defaultdict(list)
    for found in servers:
        for card, copies in _cards(found):
            on_card[card] += [found] * min(copies, MOST_ON_A_CARD)
    for found in servers:
        sharing = [_companions(found, on_card[card]) for card, _ in _cards(found)]
        if found.server.is_time_sliced:
            # The scheduler may pair it with any one of them.
            sharing = [(name,) for names in sharing for name in names]
        distinct = tuple(dict.fromkeys(filter(None, sharing)))
        yield replace(found, server=replace(found.server, sharing=distinct)) if distinct else found


def _companions(found: FoundServer, on_card: Sequence[FoundServer]) -> tuple[str, ...]:
    """Those that run whenever it does. A compose service with a profile starts only with that."""
    names = [
        each.server.name
        for each in on_card[: 2 * MOST_ON_A_CARD]
        if not each.group.profiles or each.group.profiles & found.group.profiles
    ]
    if found.server.name in names:
        names.remove(found.server.name)
    return tuple(names[:MOST_ON_A_CARD])


def _cards(found: FoundServer) -> list[tuple[Hashable, int]]:
    """A name for each card that it uses, and how many of its replicas use that."""
    server, group = found.server, found.group
    if not (found.starts and found.pod) or server.gpu_part or not server.counted_replicas:
        return []
    if server.is_time_sliced:
        return [(("time-sliced", server.gpu), server.counted_replicas)]
    start = found.starts[0]
    host: Hashable = group.host
    nodes = found.pod.labels.get("kubernetes.io/hostname", ())
    if not host and accelerators.gpu_count(start.container):
        host = id(start.container)  # Kubernetes gives those GPUs to no other container
    elif not host:
        host = nodes[0] if len(nodes) == 1 else id(found.pod)
    visible = accelerators.visible_cards(start.container, start.invocation.environment)
    cards = (visible or list(map(str, range(MOST_ON_A_CARD))))[: server.ranks]
    return [((host, card), server.counted_replicas if isinstance(host, str) else 1) for card in cards]
