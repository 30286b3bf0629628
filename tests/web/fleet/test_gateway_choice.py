import json

from kvdash.fleet.gateway.affinity import Affinity, prefix_digests
from kvdash.fleet.gateway.bodies import routing_fields
from kvdash.fleet.gateway.upstream import Upstream, in_order_of_preference


def order(loads, holder=None, stale=()):
    upstreams = [Upstream(number, "", "", number in stale, load) for number, load in enumerate(loads)]
    return [upstream.replica_id for upstream in in_order_of_preference(upstreams, holder)]


def digests(body, user):
    return prefix_digests(routing_fields(json.dumps(body).encode()), user)


def test_the_prefixs_holder_comes_first_then_the_least_loaded():
    assert order([5, 1, 3]) == [1, 2, 0]
    assert order([5, 1, 3], holder=0) == [0, 1, 2]


def test_a_holder_that_is_swamped_or_silent_comes_last():
    assert order([50, 1, 3], holder=0) == order([0, 1, 3], holder=0, stale=[0]) == [1, 2, 0]


def test_a_later_turn_of_a_conversation_finds_its_holder_for_that_user_only():
    first = [{"role": "user", "content": "Tell me about lighthouses. " * 10}]
    later = {"model": "m", "messages": [*first, {"role": "assistant", "content": "They shine. " * 100}]}
    affinity = Affinity()

    affinity.remember(digests({"model": "m", "messages": first}, "ada"), 7)

    assert [affinity.holder(digests(later, user)) for user in ("ada", "bob")] == [7, None]
    assert affinity.holder(digests(later | {"cache_salt": "other"}, "ada")) is None
