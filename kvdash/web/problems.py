"""Errors: `application/problem+json` (RFC 9457) for programs, a page for people."""

import sys
from collections.abc import Callable
from http import HTTPStatus
from typing import Any

from django.core.exceptions import PermissionDenied, RequestDataTooBig
from django.db import OperationalError
from django.http import Http404, HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import render
from ninja import NinjaAPI
from ninja.errors import HttpError, ValidationError

from kvdash_inference.errors import InputError

PROBLEM_JSON = "application/problem+json"
PROGRAM_PATHS = ("/api/", "/v1/", "/metrics", "/healthz", "/ws/")


def problem(status: int, detail: str, **members: Any) -> JsonResponse:
    body = {"type": "about:blank", "title": HTTPStatus(status).phrase, "status": status, "detail": detail, **members}
    response = JsonResponse(body, status=status, content_type=PROBLEM_JSON)
    if status == HTTPStatus.UNAUTHORIZED:
        response["WWW-Authenticate"] = "Bearer"
    return response


def is_from_program(request: HttpRequest) -> bool:
    return request.path.startswith(PROGRAM_PATHS) and "text/html" not in request.headers.get("Accept", "")


def refuse(request: HttpRequest, status: int, detail: str, **members: Any) -> HttpResponse:
    """An error in the form that suits the address."""
    if request.path.startswith(PROGRAM_PATHS):
        return problem(status, detail, **members)
    return render(request, "error.html", {"title": HTTPStatus(status).phrase, "detail": detail}, status=status)


class ProblemMiddleware:
    """Covers the errors that no view answers: bad input that a page let through, NUL bytes and wrong methods."""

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
        return _bad_input(request, error) if isinstance(error, InputError) else None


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
    return problem(
        422, " ".join(f"{entry['field']}: {entry['message']}." for entry in errors[:10]), errors=errors[:100]
    )


def _field_name(location: tuple[str | int, ...]) -> str:
    """A body's location starts with "body" and the name of the view's argument, which mean nothing to a client."""
    return ".".join(map(str, location[2:] if location[0] == "body" else location[1:])) or "body"


def _http_error(request: HttpRequest, error: HttpError) -> HttpResponse:
    # ninja wraps whatever goes wrong while it reads a body.
    if isinstance(error.__cause__, RequestDataTooBig):
        return bad_request(request, error.__cause__)
    if isinstance(error.__cause__, InputError):
        return problem(error.status_code, str(error.__cause__))
    return problem(error.status_code, str(error))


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
    if isinstance(sys.exception(), OperationalError):
        return refuse(request, 503, "The database does not answer, or its disk is full. Try again.")
    return refuse(request, 500, "kvdash could not answer. The cause is in the server's log.")
