"""The kinds of cache entry. Groups that always hold the same positions share one spec."""

from dataclasses import dataclass

from kvdash_inference.engines.kvdash.layout import Group, PoolLayout

_FULL = Group("full")


@dataclass(frozen=True, eq=False)
class CacheSpec:
    """An entry has `width` blocks: one for each of the spec's groups, or one recurrent state."""

    kind: str
    width: int
    rows: tuple[int, ...] = ()
    """The spec's groups, as rows of a block table."""
    group: Group = _FULL

    def next_slide(self, position: int, block_size: int) -> int:
        """The next position at which this window may leave a block behind."""
        window = self.group.window_tokens
        if self.group.kind == "chunked":
            return (position // window + 1) * window
        return (self.group.first_needed_token(position) // block_size + 1) * block_size + window - 1


def attention_specs(layout: PoolLayout) -> tuple[CacheSpec, ...]:
    rows: dict[Group, list[int]] = {}
    for row, group in enumerate(layout.groups):
        span = Group(group.kind, group.window_tokens) if group.window_tokens else _FULL
        rows.setdefault(span, []).append(row)
    return tuple(
        CacheSpec("window" if span.window_tokens else "full", len(members), tuple(members), span)
        for span, members in rows.items()
    )


def state_spec(layout: PoolLayout) -> CacheSpec | None:
    return CacheSpec("state", layout.state_blocks) if layout.state_blocks else None
