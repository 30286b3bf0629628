"""A flag as a command gives it, and what an engine's table says of one."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from kvdash_inference.commands.effects import Effect


class Flag(NamedTuple):
    """A flag under its name with underscores, or an environment variable under its own.

    A short flag that the version lacks keeps its dash.
    """

    name: str
    values: tuple[str, ...] = ()

    @property
    def root(self) -> str:
        """`speculative_config` for `--speculative-config.method`."""
        return self.name.partition(".")[0]

    @property
    def is_variable(self) -> bool:
        return self.name.isupper()


class Option(NamedTuple):
    """A flag or an environment variable that an engine takes."""

    nargs: Literal[0, 1, "+"] = 1
    is_public: bool = False
    """Whether its value is by nature a number, a name or a path. No other value is kept."""
    effect: Effect | None = None
    """How it moves memory. None for a setting's flag, and for one that is harmless."""


class RejectedFlag(NamedTuple):
    """A flag at which a version's parser stops."""

    flag: Flag
    message: str
    setting: str | None = None
    """The one that the flag is written for, if it was not given as a flag."""


class FlagChange(NamedTuple):
    """A remedy that sets one of an engine's own flags."""

    summary: str
    cost: str
    name: str
    value: str | None = None
    """None leaves the flag out."""

    def applied(self, flags: tuple[Flag, ...]) -> tuple[Flag, ...]:
        others = tuple(flag for flag in flags if flag.name != self.name)
        return (*others, Flag(self.name, (self.value,))) if self.value else others


class Spelling(NamedTuple):
    """How an engine is given one setting."""

    flag: str | None
    """For a switch, the flag that turns it on."""
    off: str | None = None
    words: Mapping[object, str | None] = {}
    """Its own word for a value; None where it is asked for by leaving the flag out."""
