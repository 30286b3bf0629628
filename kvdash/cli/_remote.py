"""A call to a running kvdash's API."""

import os
from typing import Any

import httpx

from kvdash_inference.errors import InputError

TOKEN_VARIABLE = "KVDASH_TOKEN"
TIMEOUT_S = 120


def call(url: str, method: str, path: str, body: object) -> dict[str, Any]:
    """The token comes from the environment, since others can read a command's arguments."""
    if not (token := os.environ.get(TOKEN_VARIABLE, "").strip()):
        raise InputError(f"Set {TOKEN_VARIABLE} to a token of that kvdash. `kvdash token create` makes one.")
    headers = {"Authorization": f"Bearer {token}"}
    try:
        response = httpx.request(
            method, f"{url.rstrip('/')}/api/v1{path}", json=body, headers=headers, timeout=TIMEOUT_S
        )
        answer = response.json()
    except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
        raise InputError(
            f"The kvdash of --url cannot be reached ({type(error).__name__}). Check its address."
        ) from None
    except ValueError:
        answer = None
    if not isinstance(answer, dict) or not ("servers" in answer or "detail" in answer):
        raise InputError(f"What answers at --url, with status {response.status_code}, is no kvdash that has diffs.")
    if response.is_error:
        raise InputError(f"That kvdash answered {response.status_code}: {answer.get('detail')}")
    return answer
