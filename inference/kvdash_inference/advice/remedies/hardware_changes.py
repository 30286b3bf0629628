"""More cards, or larger ones. Each kind of change offers its candidates, mildest first."""

from collections.abc import Iterator
from dataclasses import replace

from kvdash_inference.advice.remedies.situation import Change, Situation
from kvdash_inference.advice.request import CheckRequest, Hardware
from kvdash_inference.capacity.parallel import Parallelism, widest_split
from kvdash_inference.capacity.settings import CACHE_SIZES
from kvdash_inference.capacity.shape import ModelShape
from kvdash_inference.hardware.device import Device
from kvdash_inference.hardware.units import GIB, format_bytes

MOST_DEVICES = 64
_CARDS_TRIED = 4
_OLDEST_WORTH_MOVING_TO = (8, 0)


def more_devices(now: Situation) -> Iterator[Change]:
    if now.checker.device.is_cpu:
        return
    hardware, present = now.request.hardware, now.request.parallelism
    # At best, weights and cache divide evenly.
    overload = (now.result.weights_bytes + now.needed_bytes) / now.result.memory.device_bytes
    if given_bytes := now.request.settings.kv_cache_memory_bytes:
        overload = max(overload, now.needed_bytes / given_bytes)
    least = max(present.ranks + 1, present.ranks * overload)
    each = " for each replica" if now.request.replicas > 1 else ""
    counts = {hardware.count, *(2**power for power in range(MOST_DEVICES.bit_length()))}
    for count in sorted(count for count in counts if count >= least):
        for split in dict.fromkeys(_splits_over(count, present, now.checker.shape)):
            cost = f"{count - present.ranks} more of the same card{each}, and traffic between them at every step."
            yield Change(f"Use {count} devices{each} ({split})", cost, now.request.with_parallelism(split))


def with_replicas(request: CheckRequest, replicas: int) -> Change:
    cost = f"{(replicas - request.replicas) * request.hardware.count:,} more of the same card."
    return Change(f"Run {replicas:,} replicas", cost, replace(request, replicas=replicas))


def other_split(now: Situation) -> Iterator[Change]:
    """On the same devices. The engine says which of them it takes."""
    present, shape = now.request.parallelism, now.checker.shape
    # Ranks that would each cache the same tokens can share them out instead.
    if (copies := present.tensor // shape.most_kv_heads) > present.context:
        summary = f"Set decode_context_parallel_size to {copies}"
        cost = "The ranks exchange their parts of the attention at every step."
        yield Change(summary, cost, now.request.with_settings(decode_context_parallel_size=copies))
        summary = f"Set attention_data_parallel_size to {copies}"
        cost = "Each group of devices holds the attention's weights, and caches its own requests."
        yield Change(summary, cost, now.request.with_settings(attention_data_parallel_size=copies))
    for merged in (size for size in (2, 4, 8) if present.data % size == 0):
        split = present._replace(tensor=present.tensor * merged, data=present.data // merged)
        cost = "Fewer copies of the model take requests, each with more room."
        yield Change(f"Split the same devices as {split}", cost, now.request.with_parallelism(split))


def _splits_over(count: int, present: Parallelism, shape: ModelShape) -> Iterator[Parallelism]:
    """Ways to use exactly so many devices, the nearest to the present one first."""
    if present.data > 1 and shape.has_experts and count % (present.tensor * present.pipeline) == 0:
        yield present._replace(data=count // (present.tensor * present.pipeline))
    if present.attention_data > 1 and count % present.ranks == 0:
        growth = count // present.ranks
        yield present._replace(tensor=present.tensor * growth, attention_data=present.attention_data * growth)
    data = present.data if count % present.data == 0 else 1
    each = count // data
    # Tensor parallelism is faster, but copies a latent cache, and KV heads once they run out.
    for tensor in (widest_split(shape, each).tensor, present.tensor if each % present.tensor == 0 else 1):
        context = present.context if tensor % present.context == 0 else 1
        groups = present.attention_data if tensor % present.attention_data == 0 else 1
        yield Parallelism(tensor, each // tensor, data, context, groups, present.expert)


def larger_card(now: Situation) -> Iterator[Change]:
    if now.checker.device.is_cpu:
        return
    memory = now.result.memory
    held_bytes = memory.beside_cache_bytes + now.needed_bytes
    needed_bytes = held_bytes / now.result.settings["gpu_memory_utilization"]
    least_bytes = max(memory.device_bytes + GIB, needed_bytes)
    oldest = min(now.checker.device.capability or _OLDEST_WORTH_MOVING_TO, _OLDEST_WORTH_MOVING_TO)
    cards = [
        card
        for card in now.checker.lookup.larger_cards(now.checker.device)
        if card.memory_bytes >= least_bytes and (card.capability or oldest) >= oldest
    ]
    nearest, some_larger = cards[:_CARDS_TRIED], cards[_CARDS_TRIED::_CARDS_TRIED]
    for card in dict.fromkeys((*nearest, *some_larger, *cards[-1:])):
        yield _move_to(card, now)


def largest_card(now: Situation) -> Iterator[Change]:
    cards = now.checker.lookup.larger_cards(now.checker.device)
    card = max(cards, key=lambda card: card.memory_bytes, default=None)
    if card and card.memory_bytes > now.result.memory.device_bytes:
        yield _move_to(card, now)


def on_devices(now: Situation, gpu: str, count: int) -> CheckRequest:
    """A given cache and the parallel sizes suited the former devices, and do not carry over."""
    hardware = now.request.hardware if gpu == now.request.hardware.gpu else Hardware(gpu)
    request = replace(now.request, hardware=hardware).with_settings(**dict.fromkeys(CACHE_SIZES))
    return request.with_parallelism(widest_split(now.checker.shape, count))


def _move_to(card: Device, now: Situation) -> Change:
    count = now.request.parallelism.ranks
    return Change(
        f"Move to a larger card: {card.name} ({format_bytes(card.memory_bytes)})",
        f"{count} {card.name} in place of {now.checker.device.name}.",
        replace(now.request.with_settings(**dict.fromkeys(CACHE_SIZES)), hardware=Hardware(card.name, count)),
    )
