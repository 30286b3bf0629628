"""Reads a source's JSON within a size. A failure never quotes what came back."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from http import HTTPStatus
from typing import TypeVar

import msgspec
from urllib3 import BaseHTTPResponse, exceptions

from kvdash_inference.errors import InputError

TIMEOUT_S = 8
MAX_BYTES = 128 << 20

Shape = TypeVar("Shape")


@contextmanager
def connection_errors() -> Iterator[None]:
    try:
        yield
    except exceptions.NameResolutionError as error:
        raise InputError("Its host name is not known.") from error
    except exceptions.NewConnectionError as error:
        raise InputError(f"It cannot be reached: {error.__cause__}.") from error
    except exceptions.TimeoutError as error:
        raise InputError(f"It did not answer within {TIMEOUT_S} s.") from error
    except exceptions.SSLError as error:
        cause = getattr(error.args[0], "verify_message", None) or "the handshake failed"
        raise InputError(f"TLS failed: {cause.rstrip('.')}. Check its URL and its CA certificate.") from error
    except exceptions.HTTPError as error:
        raise InputError(f"It did not give a whole HTTP answer ({type(error).__name__}).") from error


def refusal(status: int, hints: Mapping[int, str]) -> InputError:
    if HTTPStatus.MULTIPLE_CHOICES <= status < HTTPStatus.BAD_REQUEST:
        return InputError("It redirects, and redirects are not followed. Give the address that it leads to.")
    return InputError(f"It answers {status}. {hints.get(status, '')}".strip())


def read_json(response: BaseHTTPResponse, shape: type[Shape], sender: str) -> Shape:
    body = response.read(MAX_BYTES + 1)
    if len(body) > MAX_BYTES:
        response.close()
        raise InputError(f"Its answer is larger than {MAX_BYTES >> 20} MiB. Narrow the selector.")
    try:
        return msgspec.json.decode(body, type=shape, strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"Its answer is not that of {sender}. Check its URL.") from error
