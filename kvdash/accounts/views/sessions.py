from django.contrib import messages
from django.contrib.auth import logout, update_session_auth_hash
from django.contrib.auth.forms import AuthenticationForm, PasswordChangeForm, SetPasswordForm
from django.contrib.auth.views import LoginView
from django.core.exceptions import PermissionDenied
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.http.request import split_domain_port
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST

from kvdash.accounts.access import UserRequest, public, requires, sign_in
from kvdash.accounts.models import User
from kvdash.accounts.proxy import client_address
from kvdash.accounts.roles import Role
from kvdash.accounts.services.activity import record
from kvdash.accounts.services.links import link_owner, use_link
from kvdash.accounts.services.users import set_password
from kvdash.accounts.signals import access_changed

SIGNED_IN_BY_LINK = "signed_in_by_link"


class _PasswordView(LoginView):
    template_name = "accounts/sign_in.html"

    def form_valid(self, form: AuthenticationForm) -> HttpResponse:
        _record_sign_in(self.request, form.get_user(), "a password")
        return super().form_valid(form)


with_password = public(_PasswordView.as_view())


@public
def with_link(request: HttpRequest, secret: str) -> HttpResponse:
    """Only a POST uses the link up, so that the preview of a chat or mail program does not."""
    if request.method == "POST" and _sign_in_by_link(request, secret):
        return redirect("/")
    owner = link_owner(secret)
    # Mail scanners may run scripts, but cannot reach loopback: there the page may submit itself.
    is_local = split_domain_port(request.get_host())[0] in ("127.0.0.1", "localhost", "[::1]")
    return render(request, "accounts/link.html", {"owner": owner, "is_local": is_local}, status=200 if owner else 410)


@require_POST
@requires(Role.VIEWER)
def sign_out(request: UserRequest) -> HttpResponse:
    user = _signed_in_user(request)
    logout(request)
    access_changed.send(User, user_id=user.pk, token_id=None)
    return redirect("accounts:sign-in")


@requires(Role.VIEWER)
def account(request: UserRequest) -> HttpResponse:
    """A sign-in link also recovers a forgotten password, so the old one is then not asked for."""
    user = _signed_in_user(request)
    asks_for_old = user.has_usable_password() and not request.session.get(SIGNED_IN_BY_LINK)
    form = (PasswordChangeForm if asks_for_old else SetPasswordForm)(user, request.POST or None)
    if form.is_valid():
        set_password(user, form.cleaned_data["new_password1"])
        update_session_auth_hash(request, user)
        request.session.pop(SIGNED_IN_BY_LINK, None)
        messages.success(request, "Your password is set, and your other sessions are signed out.")
        return redirect("accounts:account")
    return render(request, "accounts/account.html", {"form": form})


@transaction.atomic
def _sign_in_by_link(request: HttpRequest, secret: str) -> bool:
    """A sign-in that cannot be stored does not use the link up."""
    if (user := use_link(secret)) is None:
        return False
    sign_in(request, user)
    _record_sign_in(request, user, "a link")
    request.session[SIGNED_IN_BY_LINK] = True
    return True


def _record_sign_in(request: HttpRequest, user: User, means: str) -> None:
    record(user.as_caller(), "signed in as", user, f"with {means}, from {client_address(request)}")


def _signed_in_user(request: UserRequest) -> User:
    if request.caller.token_id or not isinstance(request.user, User):
        raise PermissionDenied("This is for a signed-in user, not for a token.")
    return request.user
