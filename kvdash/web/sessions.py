"""Sessions for pages that read themselves again while the user does something else."""

from django.conf import settings
from django.contrib.sessions.middleware import SessionMiddleware
from django.http import HttpRequest, HttpResponse


class CookieKeepingSessionMiddleware(SessionMiddleware):
    """Django deletes the cookie of a session that has ended. A GET must not: while it was under way, a sign-in or a
    new password may have given the browser a new cookie, and that one would go."""

    def process_response(self, request: HttpRequest, response: HttpResponse) -> HttpResponse:
        response = super().process_response(request, response)
        if request.method == "GET" and request.session.is_empty():
            response.cookies.pop(settings.SESSION_COOKIE_NAME, None)
        return response
