from django.http import HttpResponse
from django.views.decorators.http import require_safe

from kvdash.accounts.access import UserRequest
from kvdash.fleet.exporting.families import SOURCES
from kvdash.fleet.exporting.text import CONTENT_TYPE


@require_safe
def metrics(request: UserRequest) -> HttpResponse:
    text = "".join(family for source in SOURCES for family in source())
    return HttpResponse(text, content_type=CONTENT_TYPE)
