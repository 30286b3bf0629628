"""The one address that is open to all."""

from concurrent.futures import ThreadPoolExecutor

from django.db import Error, connection
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.views.decorators.http import require_safe

from kvdash.accounts.access import public
from kvdash.web.problems import problem

# Sooner than a request gives up on the database, and than the probes that ask here give up on us.
ANSWER_WITHIN_S = 3

_asking = ThreadPoolExecutor(1, "healthz")


@public
@require_safe
def healthz(request: HttpRequest) -> HttpResponse:
    answer = _asking.submit(_ask_database)
    try:
        answer.result(ANSWER_WITHIN_S)
    except (Error, TimeoutError):
        answer.cancel()
        return problem(503, "The database does not answer.")
    return JsonResponse({"status": "ok"})


def _ask_database() -> None:
    try:
        with connection.cursor() as cursor:
            cursor.execute("SELECT 1")
    finally:
        connection.close()
