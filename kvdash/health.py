"""The one address that is open to all."""

from django.db import Error, connection
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.views.decorators.http import require_safe

from kvdash.accounts.access import public
from kvdash.web.problems import problem


@public
@require_safe
def healthz(request: HttpRequest) -> HttpResponse:
    try:
        with connection.cursor() as cursor:
            cursor.execute("SELECT 1")
    except Error:
        return problem(503, "The database does not answer.")
    return JsonResponse({"status": "ok"})
