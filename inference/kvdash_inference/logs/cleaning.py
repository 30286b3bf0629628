"""Undoes what terminals, log collectors and issue trackers do to a log.

No rule can tell a wrapped line from a new one, so none tries: lines are matched against the text
with all of its white space removed. What white space meant is kept as a few control characters.
"""

import html
import re
from collections.abc import Iterable
from dataclasses import dataclass

RECORD = "\x01"
"""A new message begins here."""
RANK = "\x02"
"""Stands on both sides of a process's label, where another process takes over."""
RAISED = "\x03"
"""An exception's name opens a line here."""
KILLED = "\x04"
"""A shell, a container or a parent process reports a SIGKILL here."""

_CONTROLS = re.compile(r"[\x00-\x08\x1b\ufeff\u200b\xad]")
_JSON_LINE_END = re.compile(r'\\+n"(?:,"stream":"\w+","time":"[^"\n]{0,40}"\}|,(?=\s*"))')
_ESCAPE = re.compile(r"(?<!\\)\\++(?:u([0-9a-fA-F]{4})|([nrt])|x1b|033)?")
_COLOUR = re.compile(r"\x1b\[[\d;?]{0,16}[A-Za-z]|(?:\^\[|#033|ESC|[␛\ufffd])?\[\d{1,3}(?:;\d{1,3}){0,5}m")
_TAG = re.compile(r"</?(?:(br|p|div|li|tr|pre)|[a-z][a-z0-9]{0,9})(?: [a-z-]+=[^<>]{0,200})? ?/?>")
_DECORATION = re.compile(r'(?<=\s)>(?=\s)|[`*|"]')

_TIME = r"\d\d:\d\d:\d\d(?:[.,]\d{1,9})?"
_DATE_TIME = rf"\d{{4}}-\d\d-\d\d[T ]{_TIME}(?:Z|[+-]\d\d:?\d\d)?"
# What is put before each line, and so may also stand in the middle of a wrapped message.
_CARRIER = rf"""(?mx) ^(?: \|\ *\d{{1,9}}\ *\|
    | [ \t>`|]++
    | \{{"log":"
    | \[?{_DATE_TIME}(?:Z\]|(?<=Z)\]|\ std(?:out|err)\ [FP]|(?=\ (?![A-Z]{{2}}\d)))
    | (?:[A-Z][a-z]{{2}}\ +\d\d?\ {_TIME}\ )?[\w.-]{{1,64}}\ [\w.@-]{{1,64}}\[\d+\]:
    | (?:[\w./-]{{1,99}}\.(?:log|txt|out):)?\d{{1,9}}:
    | (?:[\w.-]{{1,64}}(?:[-_]\d{{1,3}}\ |\ \ )|(?:ENGINES)[\w.-]{{0,40}}\ )\ {{0,40}}\|
    | \[pod/[\w./-]{{1,200}}\]
    | \[rank\d+\]:
    ){{1,12}}"""
_PROCESS = re.compile(r"\(([A-Z_a-z][\w:.=-]{0,120}(?: rank=\d+)?) pid=\d+(?:, ip=[\d.]+)?\)")
_LOGGER = re.compile(
    rf"(?:I?NFO|WARNING|ERROR|DEBUG|CRITICAL) \d\d-\d\d {_TIME} \[?[\w./-]{{1,120}}:\d+\]"
    rf"|\[{_DATE_TIME}((?: [A-Z_]{{2,8}}\d+){{0,6}})\]"
    r'|level=[A-Z]+ name=\S{1,120} msg="|\[[\w-]{2,40}\]\[(?:INFO|WARNING|ERROR|DEBUG|TRACE)\]'
)
_RAISED = re.compile(
    r"(?m)^[ \t\x01]*+(?:\x02[^\x02]*\x02[ \t\x01]*+)?(?=(?:[\w.]{1,120}Error|[\w.]{0,120}Exception):)"
)
_BARE_ASSERTION = re.compile(r"(?m)AssertionError(?=[ \t]*$)")
_KILLED = re.compile(
    r"(?m)Killed(?<![A-Za-z]Killed)(?=[ \t]*$|  |: 9| \S{0,99}(?:python|vllm|sglang))|killed(?=  )|status=9/KILL"
    r"|(?:[Ee]xit(?:ed with)? ?(?:[Cc]ode|status)[ :=]{1,9}|Exited \(|proc\(s\): \{[^}]{1,99}: )(?:-9|137)(?!\d)"
)
# A figure may be wrapped in two, but a time, date, address or percentage does not continue one.
_AFTER_FIGURE = re.compile(r"(?<=\d)\s++(?=\d{1,9}[%:]|\d{4}-\d\d-|\d\d[-/]\d\d[ /]|(?:\d{1,3}\.){3}\d)")


@dataclass(frozen=True)
class Text:
    spaced: str
    packed: str
    """`spaced` with no white space."""
    folded: str
    """`packed` in lower case, at the same offsets."""

    def respaced(self, start: int, stop: int) -> re.Match[str] | None:
        """Where a stretch of the packed text stands in the spaced one."""
        return re.search(r"\s*+".join(map(re.escape, self.packed[start:stop])), self.spaced)


def clean(raw: str, engines: Iterable[str]) -> Text:
    """Compose prefixes a line with its service, which is often named for one of `engines`."""
    carrier = re.compile(_CARRIER.replace("ENGINES", "|".join(engines)))
    text = _ESCAPE.sub(_unescaped, _JSON_LINE_END.sub("\n", raw))
    text = without_colour(text)
    text = _TAG.sub(lambda tag: "\n" if tag[1] else "", text)
    text = re.sub(r"&#?\w{2,8};", lambda entity: html.unescape(entity[0]), text)
    text = text.replace("\r", "\n").replace("‘", "'").replace("’", "'").replace("−", "-")
    text = _DECORATION.sub("", _without_prefixes(text, carrier))
    text = _BARE_ASSERTION.sub("AssertionError:", text)
    text = _KILLED.sub(rf"\g<0>{KILLED}", text)
    text = _AFTER_FIGURE.sub(RECORD, _RAISED.sub(rf"\g<0>{RAISED}", text))
    packed = "".join(text.split())
    return Text(text, packed, packed.encode().lower().decode())


def without_colour(raw: str) -> str:
    return _CONTROLS.sub("", _COLOUR.sub("", raw))


def has_logger_prefix(raw: str) -> bool:
    return bool(_LOGGER.search(raw) or _PROCESS.search(raw))


def _unescaped(escape: re.Match[str]) -> str:
    if escape[1]:
        code = int(escape[1], 16)
        return "" if 0xD800 <= code <= 0xDFFF else chr(code)
    return {"n": "\n", "r": "\n", "t": " "}.get(escape[2], "")


def _without_prefixes(text: str, carrier: re.Pattern[str]) -> str:
    """A prefix that repeats the last marks no boundary, so a message of many lines stays whole."""
    label = record = ""

    def process(name: str | None) -> str:
        nonlocal label
        if not name or name == label:
            return ""
        label = name
        return f"{RANK}{name}{RANK}"

    def logger(prefix: re.Match[str]) -> str:
        nonlocal record
        is_new = prefix[0] != record or prefix[0].startswith("level=")
        boundary, record = RECORD * is_new, prefix[0]
        return boundary + process(prefix[1])

    text = _PROCESS.sub(lambda prefix: process(prefix[1]), carrier.sub("", text))
    return _LOGGER.sub(logger, carrier.sub("", text))
