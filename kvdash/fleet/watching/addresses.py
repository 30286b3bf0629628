"""A server's address and key, from however they were copied."""

import re

from yarl import URL

from kvdash_inference.errors import InputError

MAX_CHARACTERS = 500

_HOST = re.compile(r"[\w:-]{1,63}(\.[\w-]{1,63})*\.?", re.ASCII)
_ENDPOINT = re.compile(r"(/(metrics|v1(/(models|completions|chat/completions))?))?/*$")


def base_url(given: str) -> str:
    """`gpu-1:8000`, `http://gpu-1:8000/v1` and `http://gpu-1:8000/metrics` are the same server."""
    url = read_url(given, "http://gpu-1:8000", credential="an API key")
    return str(url.origin()) + _ENDPOINT.sub("", url.raw_path, count=1)


def read_url(given: str, example: str, *, credential: str) -> URL:
    """One without a scheme gets that of the example."""
    text, expected = given.strip(), f"url must be the server's address, such as {example}."
    try:
        url = URL(text if "://" in text else f"{URL(example).scheme}://{text}")
    except (ValueError, IndexError) as error:
        raise InputError(expected, field="url") from error
    is_http = url.scheme in ("http", "https") and _HOST.fullmatch(url.raw_host or "")
    if len(text) > MAX_CHARACTERS or not is_http:
        raise InputError(expected, field="url")
    if url.user or url.password or url.query_string:
        message = f"Every user sees the URL, so it takes no password or query. Give {credential}."
        raise InputError(message, field="url")
    return url


def read_key(given: str, field: str) -> str:
    key = given.strip().removeprefix("Bearer ")
    if not (key.isascii() and key.isprintable()):
        raise InputError(f"{field} must be one line of ASCII characters.", field=field)
    return key
