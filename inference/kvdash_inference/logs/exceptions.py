"""Quotes the first exception of a failed run, without anything that could be a secret."""

import re

from kvdash_inference.logs.cleaning import Text

MAX_WORDS = 40

_EXCEPTION = re.compile(r"(?:Error|Exception):|(?<=Value)error,")  # pydantic's own, on the line after its summary
_NAME_BEFORE = re.compile(r"[A-Za-z]{0,60}$")
_WRAPPER = re.compile(r"see(root|stack)|initializationfailed|failedtostart|traceback|validationerrorfor")
_PLAIN_WORD = re.compile(
    r"[(\['-]{0,2}(?:[A-Za-z][a-z]{0,15}(?:[_.'-][a-z]{1,15}){0,4}|[A-Z]{2,6}|\d{1,6}(?:\.\d{1,4})?)[)\]'.,:;]{0,3}"
)
_BEFORE_SECRET = re.compile(r"(?i)token\b|key|secret|passw|credential|bearer|auth|pwd")


def first_exception(text: Text, start: int, stop: int) -> str | None:
    for raised in _EXCEPTION.finditer(text.packed, start, stop):
        if _WRAPPER.search(text.folded[raised.end() : raised.end() + 80].partition("\x03")[0].partition("\x01")[0]):
            continue
        found = text.respaced(raised.start(), raised.end() + 40)
        if found is None:
            return None
        name = _NAME_BEFORE.findall(text.spaced[max(found.start() - 60, 0) : found.start()])[0]
        line = re.split(r"[\n\x01-\x03]", text.spaced[found.start() : found.start() + 1000])[0]
        label = "ValueError:" if raised[0].endswith(",") else name + raised[0]
        return " ".join([label, *_plain_words(line.partition(raised[0][-1])[2])])
    return None


def _plain_words(message: str) -> list[str]:
    """Listing what secrets look like would miss some, so only what looks like prose or a figure is kept."""
    words: list[str] = []
    for word in message.split()[:MAX_WORDS]:
        shown = word if _PLAIN_WORD.fullmatch(word) else "…"
        if _BEFORE_SECRET.search(word):
            return [*words, "…"]
        if shown != "…" or words[-1:] != ["…"]:
            words.append(shown)
    return words
