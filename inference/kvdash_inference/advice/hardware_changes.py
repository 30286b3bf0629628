"""More cards, or larger ones. Each kind of change offers its candidates, mildest first; `remedies` checks them."""

from collections.abc import Iterator
from dataclasses import replace

from kvdash_inference.advice.request import Hardware
from kvdash_inference.advice.situation import Change, Situation
from kvdash_inference.capacity.parallel import tensor_parallel_obstacle
from kvdash_inference.capacity.shape import ModelShape
from kvdash_inference.hardware.device import Device
from kvdash_inference.hardware.units import GIB, format_bytes

MOST_DEVICES = 64
NODE_DEVICES = 8
_CARDS_TRIED = 4
_OLDEST_WORTH_MOVING_TO = (8, 0)


def widest_tensor_size(shape: ModelShape, count: int) -> int:
    """The most of `count` devices that can share a layer, within one node."""
    sizes = (size for size in range(min(count, NODE_DEVICES), 0, -1) if count % size == 0)
    return next(size for size in sizes if not tensor_parallel_obstacle(shape, size))


def more_devices(now: Situation) -> Iterator[Change]:
    if now.checker.device.is_cpu:
        return
    hardware, shape = now.request.hardware, now.checker.shape
    tp, pp = now.request.parallelism
    result, given_bytes = now.result, now.request.settings.kv_cache_memory_bytes
    # At best, weights and cache divide evenly.
    overload = (result.weights_bytes + result.kv_needed_bytes) / result.memory.device_bytes
    least = max(tp * pp + 1, tp * pp * max(overload, result.kv_needed_bytes / given_bytes if given_bytes else 0))
    counts = {hardware.count, *(2**power for power in range(MOST_DEVICES.bit_length()))}
    for count in sorted(count for count in counts if count >= least):
        # Tensor parallelism is the faster, but it copies a latent cache, and KV heads once they run out.
        for new_tp in dict.fromkeys((widest_tensor_size(shape, count), tp if count % tp == 0 else 1)):
            changed = now.request.with_settings(tensor_parallel_size=new_tp, pipeline_parallel_size=count // new_tp)
            yield Change(
                f"Use {count} devices (TP {new_tp}, PP {count // new_tp})",
                f"{count - tp * pp} more of the same card, and traffic between the devices at every step.",
                replace(changed, hardware=replace(hardware, count=max(count, hardware.count))),
            )


def larger_card(now: Situation) -> Iterator[Change]:
    if now.checker.device.is_cpu:
        return
    memory = now.result.memory
    held_bytes = memory.used_bytes - memory.cache_bytes + now.result.kv_needed_bytes
    least_bytes = max(memory.device_bytes + GIB, held_bytes / now.result.settings["gpu_memory_utilization"])
    oldest = min(now.checker.device.capability or _OLDEST_WORTH_MOVING_TO, _OLDEST_WORTH_MOVING_TO)
    cards = [
        card
        for card in now.checker.lookup.larger_cards()
        if card.memory_bytes >= least_bytes and (card.capability or oldest) >= oldest
    ]
    for card in dict.fromkeys((*cards[:_CARDS_TRIED], *cards[_CARDS_TRIED::_CARDS_TRIED], *cards[-1:])):
        yield _move_to(card, now)


def largest_card(now: Situation) -> Iterator[Change]:
    card = max(now.checker.lookup.larger_cards(), key=lambda card: card.memory_bytes)
    if not now.checker.device.is_cpu and card.memory_bytes > now.result.memory.device_bytes:
        yield _move_to(card, now)


def _move_to(card: Device, now: Situation) -> Change:
    count = now.request.hardware.count
    return Change(
        f"Move to a larger card: {card.name} ({format_bytes(card.memory_bytes)})",
        f"{count} {card.name} in place of {now.checker.device.name}.",
        replace(now.request.with_settings(kv_cache_memory_bytes=None), hardware=Hardware(card.name, count)),
    )
