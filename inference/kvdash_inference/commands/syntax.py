"""One version's command line: its flags, what may be kept of them, and how a line is written."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from kvdash_inference.capacity.setting_values import SWITCH
from kvdash_inference.capacity.settings import SETTINGS
from kvdash_inference.commands import secrets
from kvdash_inference.commands.flags import Flag, Option, Spelling
from kvdash_inference.commands.release_flags import ReleaseFlags
from kvdash_inference.commands.shell import quote


@dataclass(frozen=True, kw_only=True, eq=False)
class Syntax:
    program: tuple[str, ...]
    """The words before the model."""
    spellings: Mapping[str, Spelling]
    """By setting. One that the engine has no flag for is left out of its commands."""
    release: ReleaseFlags | None = None
    """Every flag and variable of this version, for an engine that has a table of its releases."""
    options: Mapping[str, Option] = field(default_factory=dict)
    """For an engine without such a table, the other flags that are known."""
    aliases: Mapping[str, str] = field(default_factory=dict)
    """Other names of flags. That of the model's own flag is `model`."""
    json_keys: frozenset[str] = frozenset()
    """The keys under which a JSON value may hold text and still be kept."""
    separator: str = "-"

    @cached_property
    def flag_names(self) -> frozenset[str]:
        """Those that this version takes, its settings' too."""
        if self.release:
            return self.release.taken
        return frozenset([*self.options, *self.settings_by_flag])

    @cached_property
    def settings_by_flag(self) -> dict[str, tuple[str, bool]]:
        """Each flag's setting, and for a switch, what the bare flag sets it to."""
        found = {each.flag: (name, True) for name, each in self.spellings.items() if each.flag}
        found |= {f"no_{flag}": (name, False) for flag, (name, _) in found.items() if is_switch(name)}
        return found | {each.off: (name, False) for name, each in self.spellings.items() if each.off}

    def option(self, name: str) -> Option | None:
        """None for a flag that is not known."""
        root = name.partition(".")[0]
        if root in self.settings_by_flag:
            return Option(0 if is_switch(self.settings_by_flag[root][0]) else 1, is_public=True)
        if root == "model":
            return Option(is_public=True)
        if self.release:
            return self.release.option(root)
        if root.startswith("no_") and (switch := self.options.get(root[3:])):
            return Option(0, switch.is_public)
        return self.options.get(root)

    def setting_of(self, flag: Flag) -> str | None:
        return self.settings_by_flag[flag.name][0] if flag.name in self.settings_by_flag else None

    def usual_name(self, name: str) -> str:
        """Of a flag that is short or that a check reads. A harmless one stays as it was typed."""
        usual = self.release.usual_name(name) if self.release else name
        option = self.option(usual)
        is_read = usual in self.settings_by_flag or usual in self.aliases or (option and option.effect)
        return self.aliases.get(usual, usual) if is_read or name.startswith("-") else name

    def normalised(self, word: str) -> str:
        """An engine whose parser takes unusual forms rewrites them here."""
        return word

    def unpacked(self, flags: Sequence[Flag]) -> Sequence[Flag]:
        """An engine that packs several settings into one flag takes it apart here."""
        return flags

    def implied_settings(self, flags: Sequence[Flag], settings: Mapping[str, Any]) -> dict[str, Any]:
        """Settings that have no flag of their own, but follow from other flags and variables."""
        return {}

    def setting_flags(self, name: str, value: object) -> Iterator[Flag]:
        if value is None or (spelling := self.spellings.get(name)) is None:
            return
        if isinstance(value, bool):
            if flag := spelling.flag if value else spelling.off:
                yield Flag(flag)
        elif spelling.flag and (word := spelling.words.get(value, _as_typed(value))) is not None:
            yield Flag(spelling.flag, (word,))

    def without_secret(self, flag: Flag) -> Flag:
        if secrets.names_no_value(flag):
            return flag
        option = self.option(flag.name)
        if option and option.is_public and secrets.has_plain_values(flag, self.json_keys):
            return flag
        return Flag(flag.name, (secrets.placeholder(flag.name),))

    def is_counted(self, flag: Flag) -> bool:
        """Whether the engine's `fit` reads this flag, which moves memory and is no setting."""
        return False

    def without_placement(self, flags: Iterable[Flag]) -> tuple[Flag, ...]:
        """For other parallel sizes than those that the flags were written for."""
        placement = self.release.classes.placement.split() if self.release else ()
        return tuple(flag for flag in flags if flag.root not in placement)

    def in_own_terms(self, text: str) -> str:
        """An engine whose flags do not have the settings' names puts its own into a sentence."""
        return text

    def flags_of(self, settings: Mapping[str, object]) -> list[Flag]:
        return [flag for name, value in settings.items() for flag in self.setting_flags(name, value)]

    def command(self, model: str, settings: Mapping[str, object], other_flags: Iterable[Flag] = ()) -> str:
        """One line for a shell. `settings` carry the names of a check."""
        # A folder named like a flag must not become one.
        start = [*self.program, f"./{model}" if model.startswith("-") else model]
        return self.line([*self.flags_of(settings), *other_flags], start)

    def line(self, flags: Sequence[Flag], start: Sequence[str] = ()) -> str:
        variables = (self._written(flag) for flag in flags if flag.is_variable)
        arguments = (self._written(flag) for flag in flags if not flag.is_variable)
        return " ".join([*variables, *map(quote, start), *arguments])

    def spelled(self, name: str) -> str:
        """`max_model_len` as `--max-model-len`. A key after a dot keeps its spelling."""
        head, dot, key = name.partition(".")
        return name if name.isupper() or name.startswith("-") else f"--{head.replace('_', self.separator)}{dot}{key}"

    def _written(self, flag: Flag) -> str:
        name, values = quote(self.spelled(flag.name)), list(map(quote, flag.values))
        is_joined = flag.is_variable or (len(values) == 1 and flag.values[0].startswith("-"))
        return ("=" if is_joined else " ").join([name, *values])


def own_spellings(names: Iterable[str]) -> dict[str, Spelling]:
    """For flags that have the settings' own names. Only what may be on by default needs turning off."""
    may_be_on = ("enable_", "disable_", "async_")
    return {name: Spelling(name, f"no_{name}" if name.startswith(may_be_on) else None) for name in names}


def is_switch(setting: str) -> bool:
    return setting in SETTINGS and SETTINGS[setting].type is SWITCH


def _as_typed(value: object) -> str:
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)
