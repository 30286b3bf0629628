"""A server's address, from however it was copied."""

import re

from yarl import URL

from kvdash_inference.errors import InputError

MAX_CHARACTERS = 500

_HOST = re.compile(r"[\w:-]{1,63}(\.[\w-]{1,63})*\.?", re.ASCII)
_ENDPOINT = re.compile(r"(/(metrics|v1(/(models|completions|chat/completions))?))?/*$")
_EXPECTED = "url must be the server's address, such as http://gpu-1:8000."


def base_url(given: str) -> str:
    """`gpu-1:8000`, `http://gpu-1:8000/v1` and `http://gpu-1:8000/metrics` are the same server."""
    text = given.strip()
    try:
        url = URL(text if "://" in text else f"http://{text}")
    except (ValueError, IndexError) as error:
        raise InputError(_EXPECTED, field="url") from error
    is_http = url.scheme in ("http", "https") and _HOST.fullmatch(url.raw_host or "")
    if len(text) > MAX_CHARACTERS or not is_http:
        raise InputError(_EXPECTED, field="url")
    if url.user or url.password or url.query_string:
        message = "Every user sees the URL, so it takes no password or query. Give an API key."
        raise InputError(message, field="url")
    return str(url.origin()) + _ENDPOINT.sub("", url.raw_path, count=1)
