"""Errors: `application/problem+json` (RFC 9457) for programs, a page for people."""

import logging
import sys
from collections.abc import Callable
from http import HTTPStatus
from typing import Any

from django.core.exceptions import ObjectDoesNotExist, PermissionDenied, RequestDataTooBig
from django.db import Error as DatabaseError
from django.db import IntegrityError, InterfaceError, OperationalError, connection
from django.http import Http404, HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import render
from django.utils.http import url_has_allowed_host_and_scheme
from ninja import NinjaAPI
from ninja.errors import HttpError, ValidationError

from kvdash.web.transactions import Submission
from kvdash_inference.errors import InputError

PROBLEM_JSON = "application/problem+json"
PROGRAM_PATHS = ("/api/", "/v1/", "/metrics", "/healthz", "/ws/")
READING_METHODS = ("GET", "HEAD", "OPTIONS")
SCRIPTED_FORM = "X-Scripted-Form"

logger = logging.getLogger(__name__)


def problem(status: int, detail: str, **members: Any) -> JsonResponse:
    body = {"type": "about:blank", "title": HTTPStatus(status).phrase, "status": status, "detail": detail, **members}
    response = JsonResponse(body, status=status, content_type=PROBLEM_JSON)
    if status == HTTPStatus.UNAUTHORIZED:
        response["WWW-Authenticate"] = "Bearer"
    return response


def is_from_program(request: HttpRequest) -> bool:
    return request.path.startswith(PROGRAM_PATHS) and "text/html" not in request.headers.get("Accept", "")


def previous_page(request: HttpRequest) -> str:
    """The address of our own page that the request came from, or nothing."""
    referer = request.headers.get("Referer", "")
    return referer if url_has_allowed_host_and_scheme(referer, request.headers.get("Host")) else ""


def refuse(request: HttpRequest, status: int, detail: str, **members: Any) -> HttpResponse:
    """An error in the form that suits the caller. A page's script gets JSON, and shows `detail`."""
    if is_from_program(request) or "HX-Request" in request.headers or SCRIPTED_FORM in request.headers:
        return problem(status, detail, **members)
    context = {"title": HTTPStatus(status).phrase, "detail": detail, "previous_page": previous_page(request)}
    return render(request, "error.html", context, status=status)


class ProblemMiddleware:
    """For errors that no view answers: unchecked bad input, races, NUL bytes and wrong methods."""

    def __init__(self, get_response: Callable[[HttpRequest], HttpResponse]) -> None:
        self.get_response = get_response

    def __call__(self, request: HttpRequest) -> HttpResponse:
        if "\0" in request.path or "%00" in request.META.get("QUERY_STRING", ""):
            return refuse(request, 400, "The address holds a NUL character.")
        response = self.get_response(request)
        if response.status_code == HTTPStatus.METHOD_NOT_ALLOWED:
            allowed = response.get("Allow", "")
            response = refuse(request, 405, f"This address takes {allowed}, not {request.method}.")
            response["Allow"] = allowed
        return response

    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponse | None:
        match error:
            case InputError():
                return _bad_input(request, error)
            case ObjectDoesNotExist():
                return not_found(request, error)
        return None


def answer_errors_as_problems(api: NinjaAPI) -> None:
    handlers: dict[type[Exception], Callable[[HttpRequest, Any], HttpResponse]] = {
        InputError: _bad_input,
        ValidationError: _invalid,
        HttpError: _http_error,
        PermissionDenied: forbidden,
        Http404: not_found,
    }
    for kind, handler in handlers.items():
        api.add_exception_handler(kind, handler)


def _bad_input(request: HttpRequest, error: InputError) -> HttpResponse:
    return refuse(request, 422, str(error), errors=[{"field": error.field, "message": str(error)}])


def _invalid(request: HttpRequest, error: ValidationError) -> HttpResponse:
    errors = [{"field": _field_name(entry["loc"]), "message": entry["msg"]} for entry in error.errors]
    detail = " ".join(f"{entry['field']}: {entry['message']}." for entry in errors[:10])
    return refuse(request, 422, detail, errors=errors[:100])


def _field_name(location: tuple[str | int, ...]) -> str:
    """A body's location starts with "body" and the view's argument, which mean nothing to a client."""
    return ".".join(map(str, location[2:] if location[0] == "body" else location[1:])) or "body"


def _http_error(request: HttpRequest, error: HttpError) -> HttpResponse:
    # ninja wraps whatever goes wrong while it reads a body.
    if isinstance(error.__cause__, RequestDataTooBig):
        return bad_request(request, error.__cause__)
    if isinstance(error.__cause__, InputError):
        return refuse(request, error.status_code, str(error.__cause__))
    return refuse(request, error.status_code, str(error))


def bad_request(request: HttpRequest, exception: Exception) -> HttpResponse:
    if isinstance(exception, RequestDataTooBig):
        return refuse(request, 413, "Text in a request is limited to 16 MiB. Upload it as a file.")
    return refuse(
        request, 400, "The request is malformed, or names a host that is not in KVDASH_URL or KVDASH_ALLOWED_HOSTS."
    )


def forbidden(request: HttpRequest, exception: Exception) -> HttpResponse:
    return refuse(request, 403, str(exception) or "Your role does not allow this.")


def csrf_failure(request: HttpRequest, reason: str = "") -> HttpResponse:
    return refuse(request, 403, f"The form is out of date or came from another site. Reload the page. ({reason})")


def not_found(request: HttpRequest, exception: Exception) -> HttpResponse:
    return refuse(request, 404, "Nothing is at this address. It may have been deleted.")


def server_error(request: HttpRequest) -> HttpResponse:
    """It says what became of the change, so that the caller knows whether to send it again."""
    error, submission = sys.exception(), getattr(request, "submission", Submission())
    if submission.is_stored:
        logger.exception("%s failed after its change was stored.", request.path)
        return refuse(request, 202, "The change is stored, but what follows it failed. Do not send it again.")
    if isinstance(error, IntegrityError):
        logger.exception("%s broke a constraint of the database.", request.path)
        return refuse(request, 409, "Another change got in the way, and nothing was stored. Try again.")
    if not isinstance(error, OperationalError | InterfaceError):
        return refuse(request, 500, "kvdash could not answer. The cause is in the server's log.")
    if submission.has_written and _is_unanswered(error):
        return refuse(request, 504, "The database did not confirm the change. See if it is there before you try again.")
    return refuse(request, 503, "The database does not answer, is busy or has a full disk. Nothing was changed.")


def _is_unanswered(error: DatabaseError) -> bool:
    """Whatever PostgreSQL itself refuses has a code."""
    return connection.vendor == "postgresql" and not getattr(error.__cause__, "sqlstate", None)
