"""What any argparse parser says of its flags, as rows of a release table."""

import argparse
import contextlib
import io
from collections.abc import Iterator, Sequence
from typing import Any

from kvdash_inference.commands.release_table import Fact

# The first sample that a flag's converter takes names its type.
_SAMPLES = {"text": "x", "json": "{}", "float": "1.5", "count": "1k", "int": "1"}


def flag_facts(parser: argparse.ArgumentParser) -> Iterator[Fact]:
    spellings: dict[tuple[str, str], list[str]] = {}
    for spelling, action in parser._option_string_actions.items():
        if action.dest != "help":
            mark = "!" if _turns_off(parser, action, spelling) else ""
            spellings.setdefault((action.dest, _takes(action)), []).append(mark + spelling)
            yield from (Fact("choice", action.dest, word) for word in _words(action))
    for (name, takes), each in spellings.items():
        yield Fact("flag", name, " ".join([takes, *sorted(each)]))


def parse(parser: argparse.ArgumentParser, words: Sequence[str]) -> dict[str, Any]:
    """The parsed values that are plain, or the parser's complaint under `error`."""
    with contextlib.redirect_stderr(io.StringIO()) as complaint:
        try:
            parsed = vars(parser.parse_args(list(words)))
        except (SystemExit, Exception) as error:
            return {"error": complaint.getvalue().rpartition("error: ")[2].strip() or repr(error)}
    return {name: value for name, value in parsed.items() if isinstance(value, str | int | float)}


def _takes(action: argparse.Action) -> str:
    if action.nargs == 0:
        return "switch"
    types = (name for name, sample in _SAMPLES.items() if _converts(action, sample))
    folds_case = _converts(action, "X") and callable(action.type) and action.type("X") == "x"
    kind = "choice" if action.choices and not folds_case else next(types, "text")
    return kind + (action.nargs if isinstance(action.nargs, str) else "")


def _words(action: argparse.Action) -> list[str]:
    if action.choices:
        return [str(choice) for choice in action.choices if choice not in (None, "None")]
    return ["auto"] if _converts(action, "auto") and not _converts(action, "x") else []


def _converts(action: argparse.Action, text: str) -> bool:
    try:
        return not callable(action.type) or action.type(text) is not None
    except Exception:
        return False


def _turns_off(parser: argparse.ArgumentParser, action: argparse.Action, spelling: str) -> bool:
    if action.nargs != 0:
        return False
    parsed = argparse.Namespace()
    action(parser, parsed, [], spelling)
    return getattr(parsed, action.dest, None) is False
