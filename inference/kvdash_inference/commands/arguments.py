"""An engine's arguments as named flags, read the way that argparse reads them."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from kvdash_inference.commands.flags import Flag, Option
from kvdash_inference.commands.secrets import placeholder
from kvdash_inference.commands.shell import expandable
from kvdash_inference.commands.syntax import Syntax
from kvdash_inference.errors import InputError

MAX_FLAGS = 200

_FLAG = re.compile(r"(?:--([a-z][a-z0-9_-]{0,99})|-([a-z]{1,4}))(\.[\w.+-]{1,99})?(?:=(.*))?", re.DOTALL | re.ASCII)
_SWITCH = re.compile(r"(no|enable|skip|fully|trust|use|disable)_.*|.*_only")
_SCRIPT_ARGUMENTS = ("$@", "${@}", "$*")


def looks_like_switch(name: str) -> bool:
    return bool(_SWITCH.fullmatch(name))


def read_arguments(words: Sequence[str], syntax: Syntax) -> list[Flag]:
    """The flags in order. A word that belongs to no flag is the model, as `--model` is."""
    found: list[tuple[str, list[str]]] = []
    open_option: Option | None = None  # that of the last flag, while it can take a value
    has_model = False
    cut_short = set()
    for word in words:
        typed, key, value = _as_flag(word, syntax)
        whole = typed and _completed(typed, syntax)
        name = whole and syntax.usual_name(whole) + key
        if name and not (open_option and _may_be_key(word, name, *found[-1], syntax)):
            cut_short |= {name} if whole != typed else set()
            found.append((name, [] if value is None else [value]))
            option = syntax.option(name) or Option(0 if looks_like_switch(name) else "+")
            open_option = option if value is None and option.nargs else None
            has_model |= name == "model"
        elif open_option or (found and not found[-1][1] and word.lower() in ("true", "false")):
            found[-1][1].append(word)
            open_option = open_option if open_option and open_option.nargs == "+" else None
        elif word in _SCRIPT_ARGUMENTS:
            continue  # of which a paste has none
        elif not has_model and not word.startswith("-"):
            found.append(("model", [word]))
            has_model = True
        else:
            raise _stray(word, found[-1][0] if found else "model", syntax)
    if len(found) > MAX_FLAGS:
        message = f"The command has {len(found):,} flags, and the limit is {MAX_FLAGS}."
        raise InputError(message, field="command")
    flags = (Flag(name, tuple(values)) for name, values in found)
    return [_without_text(flag, syntax) if flag.name in cut_short else flag for flag in flags]


def flag_name(word: str, syntax: Syntax) -> str:
    """As `read_arguments` names it. Empty for a word that is no flag."""
    typed, key, _ = _as_flag(word, syntax)
    return typed and syntax.usual_name(_completed(typed, syntax)) + key


def keeping_defaults(words: Sequence[str], syntax: Syntax) -> Iterator[str]:
    """The words, with `${PORT:-8000}` as it was written where it is the value of a harmless flag."""
    for before, word in pairwise(["", *words]):
        is_joined = word.startswith("--")
        name = flag_name(word if is_joined else before, syntax) if expandable(word) != word else ""
        option = syntax.option(name) if name not in ("", "model", *syntax.settings_by_flag) else None
        flag = Flag(name, (word.partition("=")[2] if is_joined else word,))
        is_harmless = option and option.nargs and not option.effect and syntax.without_secret(flag) == flag
        yield expandable(word) if is_harmless else word


def _as_flag(word: str, syntax: Syntax) -> tuple[str, str, str | None]:
    """Its name, or none for a word that is no flag; a key with its dot; the value after `=`."""
    match = _FLAG.fullmatch(syntax.normalised(word))
    if match is None:
        return "", "", None
    long, short, key, value = match.groups()
    name = long.replace("-", "_") if long else f"-{short}"
    return name, key or "", value


def _completed(name: str, syntax: Syntax) -> str:
    """argparse takes any prefix that only one flag has."""
    if name in syntax.flag_names or name in syntax.aliases or name == "model" or name.startswith("-"):
        return name
    completions = [each for each in syntax.flag_names if each.startswith(name)]
    return completions[0] if len(set(map(syntax.usual_name, completions))) == 1 else name


def _without_text(flag: Flag, syntax: Syntax) -> Flag:
    """For a flag that was cut short: `--ssl-key` may have been given a key, and not its file."""
    is_plain = flag.name in syntax.settings_by_flag or all(value.isdigit() for value in flag.values)
    return flag if is_plain else Flag(flag.name, (placeholder(flag.name),))


def _may_be_key(word: str, name: str, last_name: str, last_values: Sequence[str], syntax: Syntax) -> bool:
    """A key may begin with a dash, and must not be quoted back as an unknown flag."""
    last = syntax.option(last_name)
    if syntax.option(name) or (last and last.is_public):
        return False
    return not word.startswith("--") or (last is not None and not last_values)


def _stray(word: str, last_name: str, syntax: Syntax) -> InputError:
    if variable := re.match(r"\$\{?([A-Z_]\w{0,63})", word):
        message = f"The paste does not define ${variable[1]}. Write its flags in, or take it out."
    else:
        after = "the model" if last_name == "model" else syntax.spelled(last_name)
        message = f"A word after {after} belongs to no flag. Is a dash or a quote missing?"
    return InputError(message, field="command")
