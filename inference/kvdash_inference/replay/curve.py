"""Hit rate against the host tier's size, and where buying more stops paying."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count

from kvdash_inference.hardware.units import GIB, format_bytes

# Less than half a point of hit rate is not worth a host tier.
_WORTHWHILE_GAIN = 0.005
_ENOUGH_SHARE = 0.95
_DOUBLINGS_DRAWN = 10


@dataclass(frozen=True)
class Point:
    host_blocks: int
    host_bytes: int | None
    """None where no model gives a block its size."""
    hit_rate: float

    @property
    def size(self) -> str:
        if not self.host_blocks:
            return "none"
        if self.host_bytes is None:
            return f"{self.host_blocks:,} blocks"
        number, unit = format_bytes(self.host_bytes).split()
        return f"{float(number.replace(',', '')):,g} {unit}"

    @property
    def setting(self) -> str:
        """The size as kv_offloading_size takes it, where a bare number is GiB."""
        gib = (self.host_bytes or 0) / GIB
        return f"{gib:g}" if gib >= 1 else self.size.replace(" ", "").replace(",", "")


@dataclass(frozen=True)
class Curve:
    points: tuple[Point, ...]
    """From no host tier up to one that loses nothing."""
    knee: Point | None
    """Up to here, memory buys more than its average on the way to `enough`; from here on, less."""
    enough: Point | None
    """The smallest size with nearly all of the gain. Both are None if there is next to no gain."""

    @property
    def best_hit_rate(self) -> float:
        return self.points[-1].hit_rate

    @property
    def advice(self) -> str:
        without, most = self.points[0].hit_rate, self.best_hit_rate
        if not (self.knee and self.enough):
            rates = f"the hit rate is {without:.1%} without one, and {most:.1%} at most"
            return f"A host tier buys almost nothing: {rates}."
        text = f"A host tier of {self.knee.size} lifts the hit rate"
        text += f" from {without:.1%} to {self.knee.hit_rate:.1%}"
        if self.enough != self.knee:
            text += f", and {self.enough.size} to {self.enough.hit_rate:.1%}"
        text += f". Beyond that, more buys almost nothing: the most is {most:.1%}."
        if self.knee.host_bytes:
            text += f" To get {self.knee.size}, set kv_offloading_size to {self.knee.setting}."
        return text


def hit_rate_curve(hit_rate: Callable[[int], float], useful_blocks: int, block_bytes: int | None) -> Curve:
    """`hit_rate` takes a host tier's blocks, and stops rising at `useful_blocks`."""
    unit = block_bytes or 1
    points = tuple(
        Point(size // unit, size if block_bytes else None, hit_rate(size // unit))
        for size in (0, *_round_sizes(unit, useful_blocks * unit))
    )
    without = points[0].hit_rate
    if (gain := points[-1].hit_rate - without) < _WORTHWHILE_GAIN:
        return Curve(points, None, None)
    enough = next(point for point in points if point.hit_rate - without >= _ENOUGH_SHARE * gain)
    slope = (enough.hit_rate - without) / enough.host_blocks
    candidates = points[1 : points.index(enough) + 1]
    knee = max(candidates, key=lambda point: point.hit_rate - slope * point.host_blocks)
    return Curve(points, knee, enough)


def _round_sizes(smallest: int, largest: int) -> Iterator[int]:
    """Sizes in which memory is sold (2, 3, 4, 6, 8, 12...), up to the first to reach `largest`."""
    for power in count():
        for size in sorted({2**power, 3 * 2**power // 2}):
            if size >= max(smallest, largest >> _DOUBLINGS_DRAWN):
                yield size
                if size >= largest:
                    return
