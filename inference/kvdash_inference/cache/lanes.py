"""Lanes: the groups of a layout that always hold the same positions, and so are booked as one."""

from dataclasses import dataclass

from kvdash_inference.engines.kvdash.layout import Group, PoolLayout

_FULL = Group("full")


@dataclass(frozen=True, eq=False)
class Lane:
    """`width` blocks make one entry: `block_size` tokens of every group of the lane, or one whole recurrent state."""

    kind: str
    width: int
    rows: tuple[int, ...] = ()
    """The lane's groups, as rows of a block table."""
    group: Group = _FULL

    def next_slide(self, position: int, block_size: int) -> int:
        """The next position at which this window may leave a block behind."""
        window = self.group.window_tokens
        if self.group.kind == "chunked":
            return (position // window + 1) * window
        return (self.group.first_needed_token(position) // block_size + 1) * block_size + window - 1


def attention_lanes(layout: PoolLayout) -> tuple[Lane, ...]:
    rows: dict[Group, list[int]] = {}
    for row, group in enumerate(layout.groups):
        span = Group(group.kind, group.window_tokens) if group.window_tokens else _FULL
        rows.setdefault(span, []).append(row)
    return tuple(
        Lane("window" if span.window_tokens else "full", len(members), tuple(members), span)
        for span, members in rows.items()
    )


def state_lane(layout: PoolLayout) -> Lane | None:
    return Lane("state", layout.state_blocks) if layout.state_blocks else None
