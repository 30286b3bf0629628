from collections.abc import Iterator

from django.http import HttpResponse
from django.views.decorators.http import require_safe
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from kvdash.accounts.access import Request
from kvdash.fleet.exporting.families import SOURCES


class Fleet(Collector):
    def collect(self) -> Iterator[Metric]:
        for source in SOURCES:
            yield from source()


@require_safe
def metrics(request: Request) -> HttpResponse:
    return HttpResponse(generate_latest(Fleet()), content_type=CONTENT_TYPE_PLAIN_0_0_4)
