from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from kvdash.accounts.access import UserRequest, requires
from kvdash.accounts.forms import TokenForm
from kvdash.accounts.roles import Role
from kvdash.accounts.services.tokens import create_token, revoke_token, visible_tokens
from kvdash.web.figures import badge
from kvdash.web.forms import errors_into, form_page
from kvdash.web.listing import Column, Listing

TOKENS = Listing(
    "tokens",
    [
        Column("Name", "name"),
        Column("Starts with", "prefix"),
        Column("Role", lambda token: token.effective_role),
        Column("User", "user__username"),
        Column("State", lambda token: token.state, show=badge),
        Column("Last used", "last_used_at"),
        Column("Expires", "expires_at"),
    ],
    actions="accounts/_token_actions.html",
)


def index(request: UserRequest) -> HttpResponse:
    return TOKENS.respond(request, visible_tokens(request.caller), "accounts/tokens.html")


@requires(Role.VIEWER)
def add(request: UserRequest) -> HttpResponse:
    form = TokenForm(request.POST or None)
    if form.is_valid():
        with errors_into(form):
            token, secret = create_token(request.caller, **form.cleaned_data)
            return render(request, "accounts/new_token.html", {"token": token, "secret": secret})
    return form_page(request, form, "Make a token", back="accounts:tokens")


@require_POST
@requires(Role.VIEWER)
def revoke(request: UserRequest, token_id: int) -> HttpResponse:
    token = get_object_or_404(visible_tokens(request.caller), pk=token_id)
    revoke_token(request.caller, token)
    messages.success(request, f"Revoked {token}.")
    return redirect("accounts:tokens")
