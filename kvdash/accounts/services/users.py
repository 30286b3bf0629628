from itertools import count

from django.contrib.auth import SESSION_KEY
from django.contrib.sessions.models import Session
from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from kvdash.accounts.models import User
from kvdash.accounts.roles import Caller, Role
from kvdash.accounts.services.activity import record
from kvdash.accounts.signals import access_changed
from kvdash.web.validation import save_valid
from kvdash_inference.errors import InputError


@transaction.atomic
def create_user(caller: Caller, username: str, role: Role) -> User:
    """A user with no password, who signs in by a link and may then choose one."""
    user = User(username=username.strip(), role=role)
    user.set_unusable_password()
    save_valid(user)
    if User.objects.filter(username__iexact=user.username).count() > 1:
        message = f"A user's name differs from {user} only by case. Choose another."
        raise InputError(message, field="username")
    record(caller, "created", user, role)
    return user


@transaction.atomic
def update_user(caller: Caller, user: User, role: Role | None = None, is_active: bool | None = None) -> None:
    """What is not given stays as it is stored."""
    admins = list(active_admins().select_for_update())
    user.refresh_from_db(from_queryset=User.objects.select_for_update())
    user.role = role or user.role
    user.is_active = user.is_active if is_active is None else is_active
    if admins == [user] and not (user.role == Role.ADMIN and user.is_active):
        message = f"{user} is the only admin. Make another user an admin first."
        raise InputError(message, field="role")
    user.access_changed_at = timezone.now()
    save_valid(user)
    if not user.is_active:
        user.sign_in_links.all().delete()
        _end_sessions(user)
    record(caller, "changed", user)
    transaction.on_commit(lambda: access_changed.send(User, user_id=user.pk, token_id=None))


@transaction.atomic
def set_password(user: User, password: str) -> None:
    """Django ends the sessions that began under the old one."""
    user.set_password(password)
    user.access_changed_at = timezone.now()
    user.save(update_fields=["password", "access_changed_at"])
    user.sign_in_links.all().delete()
    record(user.as_caller(), "changed", user, "password")
    transaction.on_commit(lambda: access_changed.send(User, user_id=user.pk, token_id=None))


def active_admins() -> QuerySet[User]:
    return User.objects.filter(role=Role.ADMIN, is_active=True).order_by("id")


@transaction.atomic
def first_admin(caller: Caller) -> User:
    """The admin of longest standing. An installation that has none gets one here."""
    if admin := active_admins().first():
        return admin
    names = (f"admin-{number}" if number > 1 else "admin" for number in count(1))
    unused = next(name for name in names if not User.objects.filter(username__iexact=name).exists())
    return create_user(caller, unused, Role.ADMIN)


def _end_sessions(user: User) -> None:
    """A disabled user's sessions are refused anyway, but must not come back when the user does."""
    for session in Session.objects.filter(expire_date__gt=timezone.now()):
        if session.get_decoded().get(SESSION_KEY) == str(user.pk):
            session.delete()
