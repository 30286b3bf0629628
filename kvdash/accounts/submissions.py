"""A request that changes something waits its turn, knows if it was stored, and is done once.

A change is in the activity log exactly if it is stored, so the log also remembers which forms were
carried out.
"""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from django.contrib import messages
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.crypto import salted_hmac

from kvdash.accounts.models import Activity
from kvdash.web.problems import READING_METHODS, previous_page
from kvdash.web.transactions import Submission, serial_transactions

_current: ContextVar[Submission | None] = ContextVar("submission", default=None)


class _CarriedOutError(Exception):
    """Rolls back a change that another request has made from the same form."""


def note_change() -> str:
    """Call it in a change's transaction. It gives the digest of the form that asked, if any."""
    submission = _current.get()
    if submission is None:
        return ""
    if not submission.has_written and _carried_out(submission):
        raise _CarriedOutError
    submission.has_written = True
    transaction.on_commit(submission.confirm)
    return submission.form_digest


class SubmissionMiddleware:
    """It follows the CSRF middleware, which has read the form before `process_view` runs."""

    def __init__(self, get_response: Callable[[HttpRequest], HttpResponse]) -> None:
        self.get_response = get_response

    def __call__(self, request: Any) -> HttpResponse:
        if request.method in READING_METHODS:
            return self.get_response(request)
        submission = request.submission = Submission()
        token = _current.set(submission)
        try:
            with serial_transactions():
                response = self.get_response(request)
        finally:
            _current.reset(token)
        # The loser of a double click may also be refused for its own reasons:
        # the name is taken, or the row is gone.
        if not submission.has_written and response.status_code < 500 and (activity := _carried_out(submission)):
            messages.info(request, f"This form was sent before, and is carried out only once: {activity}.")
            return redirect(previous_page(request) or "/")
        return response

    def process_view(self, request: Any, *view: Any) -> None:
        if request.caller and request.method == "POST" and request.resolver_match.namespace != "api":
            request.submission.form_digest = _form_digest(request)

    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponse | None:
        return HttpResponse(status=409) if isinstance(error, _CarriedOutError) else None


def _form_digest(request: HttpRequest) -> str:
    """Django masks the CSRF token anew for each page, so equal digests mean a form sent twice."""
    if "csrfmiddlewaretoken" not in request.POST:
        return ""
    files = [(name, file.name, file.size) for name, files in request.FILES.lists() for file in files]
    form = (request.get_full_path(), list(request.POST.lists()), files)
    return salted_hmac("form", repr(form), algorithm="sha256").hexdigest()


def _carried_out(submission: Submission) -> Activity | None:
    return Activity.objects.filter(form_digest=submission.form_digest).last() if submission.form_digest else None
