"""Finds the stretches of a paste that may be the command which started the server."""

import re
from collections.abc import Iterator, Sequence

from kvdash_inference.commands.invocations import Launcher
from kvdash_inference.logs.cleaning import without_colour

END_CHARS = 32_768
"""A command stands before the log or after it, so only so much of each end is searched."""
MAX_CANDIDATES = 16

_MANIFEST = re.compile(r"(?m)^(?:services|apiVersion|command|args):.*(?:\n(?:[ #-].*|[a-z]\w*:(?: .*)?|)$)*+")
_ASSIGNMENT = re.compile(r"\s*(?:\$ )?(?:export )?[A-Z_][A-Z0-9_]*=")
_FLAG = re.compile(r"\s*--?[a-z]")
_IN_TRACEBACK = re.compile(r'File ".*", line \d')
_PROSE_BEFORE = re.compile(r"[#:] |：|#(?=\w*$)|:(?=(?:python\S* -m )?$)")
_PROSE_AFTER = re.compile(r"[，。]|(?<=\S) {2,20}[A-Za-z][A-Za-z ]{0,80}: *$")
# Where a paste has lost its line ends, the log follows the command at once.
_LOG_BEGINS = re.compile(r" (?:(?:INFO|WARNING) \d\d-|\(\w+ pid=|\[\d{4}-\d\d-)")


def command_texts(raw: str, launchers: Sequence[Launcher]) -> list[str]:
    """In the paste's order."""
    ends = raw if len(raw) <= 2 * END_CHARS else f"{raw[:END_CHARS]}\n\n{raw[-END_CHARS:]}"
    text = without_colour(ends)
    found = [*_MANIFEST.findall(text), *_shell_lines(_MANIFEST.sub("", text).splitlines(), launchers)]
    return list(dict.fromkeys(found))[:MAX_CANDIDATES]


def _shell_lines(lines: Sequence[str], launchers: Sequence[Launcher]) -> Iterator[str]:
    starts = [rf"{each.program} serve\b|{re.escape(each.entry_point)}" for each in launchers]
    starts_server = re.compile(rf"\b(?:{'|'.join(starts)}|(?:docker|podman) run)")
    last = -1
    for index, line in enumerate(lines):
        found = starts_server.search(line)
        if index <= last or found is None or _IN_TRACEBACK.search(line):
            continue
        first = index
        while first > last + 1 and (_is_continued(lines[first - 1]) or _ASSIGNMENT.match(lines[first - 1])):
            first -= 1
        last = index
        while last + 1 < len(lines) and (_is_continued(lines[last]) or _FLAG.match(lines[last + 1])):
            last += 1
        own_line = _out_of_prose(line, found.start())
        yield "\n".join([*lines[first:index], own_line, *lines[index + 1 : last + 1]])


def _is_continued(line: str) -> bool:
    return line.rstrip().endswith("\\")


def _out_of_prose(line: str, start: int) -> str:
    """Without a sentence around it, or a root prompt before it, which a shell would take for a comment."""
    before, rest = line[:start], _LOG_BEGINS.split(line[start:])[0]
    if before.count("`") % 2:
        return before.rpartition("`")[2] + rest.partition("`")[0]
    return _PROSE_BEFORE.split(before)[-1] + _PROSE_AFTER.split(rest)[0]
