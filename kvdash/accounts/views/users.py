from django.contrib import messages
from django.db import transaction
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST

from kvdash.accounts.access import UserRequest, requires
from kvdash.accounts.forms import NewUserForm, UserForm
from kvdash.accounts.models import User
from kvdash.accounts.roles import Role
from kvdash.accounts.services.links import create_link
from kvdash.accounts.services.users import create_user, update_user
from kvdash.web.figures import badge
from kvdash.web.forms import errors_into, form_page
from kvdash.web.listing import Column, Listing

USERS = Listing(
    "users",
    [
        Column("Name", "username", link=lambda user: reverse("accounts:user", args=[user.pk])),
        Column("Role", "role"),
        Column("State", lambda user: "active" if user.is_active else "disabled", show=badge),
        Column("Last sign-in", "last_login"),
        Column("Added", "created_at"),
    ],
    order="username",
)


@requires(Role.ADMIN)
def index(request: UserRequest) -> HttpResponse:
    return USERS.respond(request, User.objects.all(), "accounts/users.html")


@requires(Role.ADMIN)
def add(request: UserRequest) -> HttpResponse:
    form = NewUserForm(request.POST or None)
    if form.is_valid():
        with errors_into(form), transaction.atomic():
            return _show_link(request, create_user(request.caller, **form.cleaned_data))
    return form_page(request, form, "Add a user", back="accounts:users")


@requires(Role.ADMIN)
def edit(request: UserRequest, user_id: int) -> HttpResponse:
    user = get_object_or_404(User, pk=user_id)
    form = UserForm(request.POST or None, initial={"role": user.role, "is_active": user.is_active})
    if form.is_valid():
        with errors_into(form):
            update_user(request.caller, user, **form.cleaned_data)
            messages.success(request, f"Saved {user}.")
            return redirect("accounts:users")
    return form_page(request, form, user.username, back="accounts:users", template="accounts/user.html", subject=user)


@require_POST
@requires(Role.ADMIN)
def new_link(request: UserRequest, user_id: int) -> HttpResponse:
    return _show_link(request, get_object_or_404(User, pk=user_id))


def _show_link(request: UserRequest, user: User) -> HttpResponse:
    link = request.build_absolute_uri(create_link(request.caller, user))
    return render(request, "accounts/new_link.html", {"owner": user, "link": link})
