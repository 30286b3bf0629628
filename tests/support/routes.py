"""Every route that Django serves, found by asking it, so that a new one is tested without being listed."""

import re

from django.urls import URLResolver, get_resolver


def page_routes():
    """Paths such as `/models/1`."""
    paths = [_filled(route) for route in _routes(get_resolver().url_patterns, "/")]
    return [path for path in paths if not path.startswith("/api/")]


def api_operations():
    """Each operation's description, by its method and path."""
    from kvdash.api import api

    paths = api.get_openapi_schema()["paths"]
    return {(method.upper(), _filled(path)): it for path, methods in paths.items() for method, it in methods.items()}


def every_route():
    pages = [(method, path) for path in page_routes() for method in ("GET", "POST")]
    return [*pages, ("GET", "/api/v1/docs"), ("GET", "/api/v1/openapi.json"), *api_operations()]


def _routes(patterns, prefix):
    for pattern in patterns:
        if isinstance(pattern, URLResolver):
            yield from _routes(pattern.url_patterns, prefix + str(pattern.pattern))
        else:
            yield prefix + str(pattern.pattern)


def _filled(route):
    return re.sub(r"<[^>]+>|\{[^}]+\}", "1", route)
