"""Quotes the first exception of a failed run, with only the words that are known to be harmless.

`error_words.txt` has the words that stand in at least three error messages in the source of vLLM
0.36 and SGLang 1.0, those of the system's own errors, and a few of Python's.
"""

import re
from functools import cache
from pathlib import Path

from kvdash_inference.logs.cleaning import RAISED, RECORD, Text

MAX_WORDS = 40

# The second is pydantic's own, on the line after its summary.
_EXCEPTION = re.compile(r"(?:Error|Exception):|(?<=Value)error,")
_NAME_BEFORE = re.compile(r"[A-Za-z]{0,60}$")
_WRAPPER = re.compile(
    r"see(root|stack)|initializationfailed|failedtostart|died(during|unexpectedly)|traceback|validationerrorfor"
)
_PLAIN_WORD = re.compile(
    r"[(\['-]{0,2}(?:[A-Za-z][a-z]{0,15}(?:[_.'-][a-z]{1,15}){0,4}|[A-Z]{2,6}|\d{1,6}(?:\.\d{1,4})?)[)\]'.,:;]{0,3}"
)
_BEFORE_SECRET = re.compile(r"(?i)token\b|key|secret|passw|credential|bearer|auth|pwd")


def first_error(text: Text, start: int, stop: int) -> str | None:
    for raised in _EXCEPTION.finditer(text.packed, start, stop):
        following = text.folded[raised.end() : raised.end() + 80]
        if _WRAPPER.search(following.partition(RAISED)[0].partition(RECORD)[0]):
            continue
        found = text.respaced(raised.start(), raised.end() + 40)
        if found is None:
            return None
        name = _NAME_BEFORE.findall(text.spaced[max(found.start() - 60, 0) : found.start()])[0]
        line = re.split(r"[\n\x01-\x04]", text.spaced[found.start() : found.start() + 1000])[0]
        label = "ValueError:" if raised[0].endswith(",") else name + raised[0]
        return f"{label} {harmless_words(line.partition(raised[0][-1])[2])}".rstrip(": ")
    return None


def harmless_words(message: str) -> str:
    words: list[str] = []
    for word in message.split()[:MAX_WORDS]:
        is_last = bool(_BEFORE_SECRET.search(word))  # a password may be a usual word, or a number
        shown = word if _is_harmless(word) and not is_last else "…"
        if shown != "…" or words[-1:] != ["…"]:
            words.append(shown)
        if is_last:
            break
    return " ".join(words)


def _is_harmless(word: str) -> bool:
    parts = re.findall("[a-z]+", word.lower())
    return bool(_PLAIN_WORD.fullmatch(word)) and _vocabulary().issuperset(parts)


@cache
def _vocabulary() -> frozenset[str]:
    return frozenset(Path(__file__).with_name("error_words.txt").read_text().split())
