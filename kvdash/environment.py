"""Environment variables, with a bad value reported by its variable's name."""

import os
from collections.abc import Callable
from typing import TypeVar
from urllib.parse import urlsplit

from kvdash_inference.errors import InputError

Value = TypeVar("Value")


def variable(name: str, read: Callable[[str], Value], expected: str, default: str = "") -> Value:
    """`read` raises `ValueError`. The message leaves the value out: it may hold a password."""
    try:
        return read(os.environ.get(name, "").strip() or default)
    except ValueError as error:
        raise InputError(f"{name} must be {expected}.") from error


def each(read: Callable[[str], Value]) -> Callable[[str], list[Value]]:
    return lambda text: [read(item.strip()) for item in text.split(",") if item.strip()]


def one_of(*choices: str) -> Callable[[str], str]:
    return lambda text: choices[choices.index(text.lower())]


def url_with(*schemes: str) -> Callable[[str], str]:
    def read(text: str) -> str:
        if text and urlsplit(text).scheme not in schemes:
            raise ValueError("another scheme")
        return text

    return read
