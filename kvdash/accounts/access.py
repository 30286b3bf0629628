"""One rule for pages and endpoints: by default, reading takes a viewer and changing an operator."""

from collections.abc import Callable
from typing import Any, TypeVar

from django.contrib.auth import login
from django.contrib.auth.views import redirect_to_login
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from ninja.operation import Operation
from ninja.security.base import AuthBase
from ninja.utils import check_csrf, contribute_operation_callback

from kvdash.accounts.models import User
from kvdash.accounts.proxy import proxy_user
from kvdash.accounts.roles import Caller, Role
from kvdash.accounts.services.tokens import authenticate_bearer
from kvdash.web.problems import READING_METHODS, is_from_program, problem

View = TypeVar("View", bound=Callable[..., Any])


class UserRequest(HttpRequest):
    """What a view that is not public receives."""

    caller: Caller


def public(view: View) -> View:
    view.is_public = True  # type: ignore[attr-defined]
    return view


def requires(role: Role) -> Callable[[View], View]:
    """Sets the role for a page, or for an endpoint (put it below the router's decorator)."""

    def restrict(operation: Operation) -> None:
        operation.auth_param = operation.auth_callbacks = [Allow(role)]

    def decorate(view: View) -> View:
        view.required_role = role  # type: ignore[attr-defined]
        contribute_operation_callback(view, restrict)
        return view

    return decorate


def required_role(method: str | None, declared: Role | None) -> Role:
    return declared or (Role.VIEWER if method in READING_METHODS else Role.OPERATOR)


def demand(caller: Caller, role: Role) -> None:
    if not caller.role.covers(role):
        raise PermissionDenied(f"This takes the role {role}, and yours is {caller.role}. An admin can change it.")


def sign_in(request: HttpRequest, user: User) -> None:
    login(request, user, backend="django.contrib.auth.backends.ModelBackend")


class Allow(AuthBase):
    """The API's side of the rule: the middleware sees only a path, which operations share."""

    openapi_type = "http"
    openapi_scheme = "bearer"

    def __init__(self, role: Role | None = None) -> None:
        super().__init__()
        self.role = role

    def __call__(self, request: Any) -> Caller:
        demand(request.caller, required_role(request.method, self.role))
        if check_csrf(request):
            raise PermissionDenied("A change needs a bearer token, or a session with its X-CSRFToken header.")
        return request.caller


class AccessMiddleware:
    """Sets `request.caller`, and lets no one through to a view that is not public without one."""

    def __init__(self, get_response: Callable[[HttpRequest], HttpResponse]) -> None:
        self.get_response = get_response

    def __call__(self, request: Any) -> HttpResponse:
        request.caller = _identify(request)
        return self.get_response(request)

    def process_view(self, request: Any, view: Callable[..., Any], *arguments: Any) -> HttpResponse | None:
        if getattr(view, "is_public", False):
            return None
        if request.caller is None:
            return _challenge(request)
        if request.resolver_match.namespace != "api":
            demand(request.caller, required_role(request.method, getattr(view, "required_role", None)))
        return None


def _identify(request: Any) -> Caller | None:
    authorization = request.headers.get("Authorization", "")
    if caller := authenticate_bearer(authorization):
        # Another site cannot make a browser send this header, so no forgery is possible.
        request._dont_enforce_csrf_checks = True
        return caller
    if (user := proxy_user(request)) and user != request.user:
        sign_in(request, user)
    return request.user.as_caller() if request.user.is_authenticated else None


def _challenge(request: HttpRequest) -> HttpResponse:
    if request.headers.get("Authorization", "").lower().startswith("bearer"):
        return problem(401, "The token is unknown, expired or revoked. `kvdash token create` makes a new one.")
    if is_from_program(request):
        return problem(401, "Send a token as `Authorization: Bearer …`. `kvdash token create` makes one.")
    if "HX-Request" in request.headers:
        return HttpResponse(status=401, headers={"HX-Refresh": "true"})
    return redirect_to_login(request.get_full_path())
