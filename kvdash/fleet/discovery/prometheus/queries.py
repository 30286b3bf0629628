"""Prometheus's HTTP API, which Thanos, Mimir and their like share."""

from collections.abc import Mapping
from http import HTTPStatus

import msgspec
import urllib3

from kvdash.fleet.discovery.answers import TIMEOUT_S, connection_errors, read_json, refusal
from kvdash.fleet.models import DiscoverySource
from kvdash_inference.engines.metrics import FORMATS

_HINTS = {
    400: "Check the selector.",
    401: "Its token or password is missing or wrong.",
    403: "Its token or password is missing or wrong.",
    404: "Check that the URL is that of Prometheus, with its path prefix if it has one.",
    422: "It would not run the query. Narrow the selector.",
}


class TimeSeries(msgspec.Struct):
    metric: dict[str, str]
    value: tuple[float, str] | None = None
    values: list[tuple[float, str]] = []

    @property
    def points(self) -> list[tuple[float, str]]:
        return [self.value] if self.value else self.values


class QueryData(msgspec.Struct):
    result: list[TimeSeries]


class QueryAnswer(msgspec.Struct):
    data: QueryData


def engine_series(source: DiscoverySource, matchers: str = "") -> str:
    """The query for every family that an engine's reading is made from."""
    families = "|".join(f"{each.prefix}[:_]({'|'.join(each.families)})" for each in FORMATS.values())
    return selected(source, f'__name__=~"(ray_)?({families})"', matchers)


def selected(source: DiscoverySource, *matchers: str) -> str:
    """The series that match these, among those that the source was asked for."""
    namespaces = source.namespaces and f'namespace=~"{"|".join(source.namespaces)}"'
    return "{" + ",".join(each for each in (*matchers, namespaces, source.selector) if each) + "}"


def query(source: DiscoverySource, expression: str) -> list[TimeSeries]:
    return _ask(source, "query", {"query": expression})


def query_range(source: DiscoverySource, expression: str, times_s: range) -> list[TimeSeries]:
    span = {"start": str(times_s[0]), "end": str(times_s[-1]), "step": str(times_s.step)}
    return _ask(source, "query_range", {"query": expression, **span})


def _ask(source: DiscoverySource, endpoint: str, fields: Mapping[str, str]) -> list[TimeSeries]:
    pool = urllib3.PoolManager(ca_cert_data=source.ca_certificate or None, retries=False, timeout=TIMEOUT_S)
    with pool, connection_errors():
        url = f"{source.url}/api/v1/{endpoint}"
        response = pool.request("GET", url, fields=fields, headers=_headers(source), preload_content=False)
        if response.status != HTTPStatus.OK:
            response.close()
            raise refusal(response.status, _HINTS)
        return read_json(response, QueryAnswer, "Prometheus").data.result


def _headers(source: DiscoverySource) -> dict[str, str]:
    if source.username:
        return urllib3.make_headers(basic_auth=f"{source.username}:{source.token}", basic_auth_encoding="utf-8")
    return {"Authorization": f"Bearer {source.token}"} if source.token else {}
