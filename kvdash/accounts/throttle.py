"""Keeps one runaway script from filling the database."""

import math
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

from django.conf import settings
from django.http import HttpRequest, HttpResponse

from kvdash.web.problems import READING_METHODS, refuse


class ThrottleMiddleware:
    """Counts each caller's changes in this process, and starts afresh every minute."""

    def __init__(self, get_response: Callable[[HttpRequest], HttpResponse]) -> None:
        self.get_response = get_response
        self._changes: Counter[str] = Counter()
        self._until_s = 0.0

    def __call__(self, request: Any) -> HttpResponse:
        if request.caller is None or request.method in READING_METHODS:
            return self.get_response(request)
        now_s, limit = time.monotonic(), settings.KVDASH_CHANGES_A_MINUTE
        if now_s >= self._until_s:
            self._changes, self._until_s = Counter(), now_s + 60
        self._changes[request.caller.key] += 1
        if self._changes[request.caller.key] <= limit:
            return self.get_response(request)
        wait_s = math.ceil(self._until_s - now_s)
        response = refuse(request, 429, f"Changes are limited to {limit:,} a minute. Try again in {wait_s} s.")
        response["Retry-After"] = str(wait_s)
        return response
