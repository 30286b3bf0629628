"""What a person decided of an engine's flags and variables, which its parser cannot say."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property

from kvdash_inference.commands.effects import UNCLASSED, Effect


@dataclass(frozen=True, kw_only=True)
class FlagClasses:
    """Each text lists flags by their names with underscores, and variables by shell patterns.

    A setting's flag is counted, and stands in none of them. Turning a switch off is harmless,
    unless `no_NAME` is listed.
    """

    moving_memory: Mapping[Effect, str]
    """Not counted, unless `Syntax.is_counted` says so. The first pattern that matches holds."""
    harmless: str
    private: str
    """Harmless too, but their values may hold credentials, and are never kept."""
    placement: str = ""
    """Those of the above that spread the ranks over nodes or devices, and so suit one split only."""
    successors: Mapping[str, str] = field(default_factory=dict)
    """What to write in place of a flag that was removed."""
    took_values_until: Mapping[str, str] = field(default_factory=dict)
    """Switches that took `true` or `false` before the table's first release, each with the last that did."""

    def effect(self, name: str) -> Effect | None:
        """None for what is harmless. What nobody has classed may do anything."""
        if name.isupper():
            return next((effect for pattern, effect in self._patterns if fnmatchcase(name, pattern)), UNCLASSED)
        return self._effects.get(name, None if name.startswith("no_") else UNCLASSED)

    def is_public(self, name: str) -> bool:
        """Whether text that a flag is given may be kept."""
        return name in self._effects and name not in self._private

    @cached_property
    def _effects(self) -> dict[str, Effect | None]:
        moving = {name: effect for effect, names in self.moving_memory.items() for name in names.split()}
        return moving | dict.fromkeys([*self.harmless.split(), *self.private.split()])

    @cached_property
    def _private(self) -> frozenset[str]:
        return frozenset(self.private.split())

    @cached_property
    def _patterns(self) -> list[tuple[str, Effect | None]]:
        """Whole names come before patterns."""
        variables = (each for each in self._effects.items() if each[0].isupper())
        return sorted(variables, key=lambda each: "*" in each[0])
