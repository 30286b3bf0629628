"""One version's command line: its flags, what may be kept of them, and how a line is written."""

import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import inf
from typing import Any

from kvdash_inference.capacity.result import CheckResult, Notice, Uncounted
from kvdash_inference.capacity.setting_values import SWITCH
from kvdash_inference.capacity.settings import SETTINGS
from kvdash_inference.capacity.shape import ModelShape
from kvdash_inference.commands import secrets
from kvdash_inference.commands.flags import Flag, Option, Spelling

MAX_LISTED_FLAGS = 20


@dataclass(frozen=True, kw_only=True, eq=False)
class Syntax:
    program: tuple[str, ...]
    """The words before the model."""
    spellings: Mapping[str, Spelling]
    """By setting. One that the engine has no flag for is left out of its commands."""
    options: Mapping[str, Option] = field(default_factory=dict)
    """Its other flags, and its environment variables."""
    aliases: Mapping[str, str] = field(default_factory=dict)
    """Short and other names of flags. That of the model's own flag is `model`."""
    json_keys: frozenset[str] = frozenset()
    """The keys under which a JSON value may hold text and still be kept."""
    separator: str = "-"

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
        if root.startswith("no_") and (switch := self.options.get(root[3:])):
            return Option(0, switch.is_public)
        return Option(is_public=True) if root == "model" else self.options.get(root)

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
        if all(value.lower() in ("true", "false") for value in flag.values):
            return flag
        option = self.option(flag.name)
        if option and option.is_public and secrets.has_plain_values(flag, self.json_keys):
            return flag
        return Flag(flag.name, (secrets.placeholder(flag.name),))

    def is_counted(self, flag: Flag) -> bool:
        """Whether the engine's `fit` reads this flag, which moves memory and is no setting."""
        return False

    def moving_memory(self, flags: Iterable[Flag]) -> dict[str, str]:
        """Each with its purpose, whether it is counted or not."""
        options = {flag.root: self.option(flag.root) for flag in flags}
        return {name: option.uncounted for name, option in options.items() if option and option.uncounted}

    def uncounted(self, flags: Sequence[Flag], shape: ModelShape, result: CheckResult) -> Iterator[Uncounted]:
        by_purpose: dict[str, list[str]] = {}
        for name, purpose in self.moving_memory(flag for flag in flags if not self.is_counted(flag)).items():
            by_purpose.setdefault(purpose, []).append(name)
        for purpose, names in by_purpose.items():
            yield Uncounted(self._listed(names), purpose, inf, inf)

    def notices(self, flags: Sequence[Flag]) -> Iterator[Notice]:
        """What is not known of these flags, and what was not kept."""
        if unknown := [*dict.fromkeys(flag.root for flag in flags if not self.option(flag.name))]:
            cause = f"kvdash does not know {self._listed(unknown)}, and counted no memory for it."
            yield Notice("flag_unknown", f"{cause} Check the spelling.")
        if withheld := [flag.name for flag in flags if _is_withheld(flag)]:
            variables = ", ".join(map(secrets.variable_for, withheld[:MAX_LISTED_FLAGS]))
            message = f"The value of {self._listed(withheld)} may be a secret, and was not kept."
            way_out = f"Set {variables} in your shell before you run a command."
            yield Notice("secret_dropped", f"{message} {way_out}")

    def command(self, model: str, settings: Mapping[str, object], other_flags: Iterable[Flag] = ()) -> str:
        """One line, which a shell takes literally. `settings` carry the names of a check."""
        flags = [flag for name, value in settings.items() for flag in self.setting_flags(name, value)]
        # A folder named like a flag must not become one.
        start = [*self.program, f"./{model}" if model.startswith("-") else model]
        return self.line([*flags, *other_flags], start)

    def line(self, flags: Sequence[Flag], start: Sequence[str] = ()) -> str:
        variables = (self._written(flag) for flag in flags if flag.is_variable)
        arguments = (self._written(flag) for flag in flags if not flag.is_variable)
        return " ".join([*variables, *map(_quoted, start), *arguments])

    def spelled(self, name: str) -> str:
        """`max_model_len` as `--max-model-len`. A key after a dot keeps its spelling."""
        head, dot, key = name.partition(".")
        return name if name.isupper() else f"--{head.replace('_', self.separator)}{dot}{key}"

    def _written(self, flag: Flag) -> str:
        name = _quoted(self.spelled(flag.name))
        values = [f'"{flag.values[0]}"'] if _is_withheld(flag) else list(map(_quoted, flag.values))
        is_joined = flag.is_variable or (len(values) == 1 and flag.values[0].startswith("-"))
        return ("=" if is_joined else " ").join([name, *values])

    def _listed(self, names: Sequence[str]) -> str:
        unlisted = len(names) - MAX_LISTED_FLAGS
        more = f" and {unlisted:,} more" if unlisted > 0 else ""
        return ", ".join(map(self.spelled, names[:MAX_LISTED_FLAGS])) + more


def own_spellings(names: Iterable[str]) -> dict[str, Spelling]:
    """For flags that have the settings' own names. Only what is on by default needs turning off."""
    return {name: Spelling(name, f"no_{name}" if name.startswith(("enable_", "async_")) else None) for name in names}


def is_switch(setting: str) -> bool:
    return setting in SETTINGS and SETTINGS[setting].type is SWITCH


def _is_withheld(flag: Flag) -> bool:
    return flag.values == (secrets.placeholder(flag.name),)


def _quoted(word: str) -> str:
    return shlex.quote("".join(char if char.isprintable() else " " for char in word))


def _as_typed(value: object) -> str:
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)
