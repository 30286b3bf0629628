"""Flags that change a server's speed and not its memory, and so are no settings."""

from collections.abc import Sequence

from kvdash_inference.commands.flags import Flag


def flag_count(flags: Sequence[Flag], *names: str) -> int | None:
    """The largest positive number that the last of these flags gives."""
    for flag in reversed(flags):
        if flag.name in names:
            counts = (int(value) for value in flag.values if value.isdecimal() and len(value) < 10)
            return max(counts, default=0) or None
    return None


def has_flag(flags: Sequence[Flag], name: str) -> bool:
    return any(flag.name == name for flag in flags)
