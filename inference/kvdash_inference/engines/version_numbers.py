"""A release's number, and rules that hold from one release on."""

import re
from functools import cached_property

from kvdash_inference.commands.release_table import LATEST, is_unnumbered
from kvdash_inference.errors import InputError

Number = tuple[int, int, int]

_VERSION = re.compile(r"v?(\d{1,3})\.(\d{1,3})(?:\.(\d{1,3}))?(?:[a-z.+-][\w.+-]{0,60})?", re.ASCII)


def since(*number: int) -> "cached_property[bool]":
    return cached_property(lambda release: release.number >= number)


def before(*number: int) -> "cached_property[bool]":
    return cached_property(lambda release: release.number < number)


def dotted(number: Number) -> str:
    return ".".join(map(str, number))


def read_number(version: str | None, title: str, newest: Number) -> Number:
    """Of `0.19`, `v0.21.0` or `0.26.1rc1.dev608`; by default the newest."""
    text = (version or LATEST).strip().lower()
    if is_unnumbered(text):
        return newest
    match = _VERSION.fullmatch(text)
    if match is None:
        message = f"{text[:80]!r} is not a version of {title}. Give one such as {dotted(newest)}."
        raise InputError(message, field="engine_version")
    major, minor, patch = match.groups("0")
    return int(major), int(minor), int(patch)
