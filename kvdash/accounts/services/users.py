from django.db import transaction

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
        raise InputError(f"A user's name differs from {user} only by case. Choose another.", field="username")
    record(caller, "created", user, role)
    return user


@transaction.atomic
def update_user(caller: Caller, user: User, role: Role, is_active: bool) -> None:
    admins = list(User.objects.select_for_update().filter(role=Role.ADMIN, is_active=True))
    if admins == [user] and not (role == Role.ADMIN and is_active):
        raise InputError(f"{user} is the only admin. Make another user an admin first.", field="role")
    user.role, user.is_active = role, is_active
    user.save(update_fields=["role", "is_active"])
    record(caller, "changed", user, f"{role}, {'active' if is_active else 'disabled'}")
    transaction.on_commit(lambda: access_changed.send(User, user_id=user.pk, token_id=None))


@transaction.atomic
def set_password(user: User, password: str) -> None:
    user.set_password(password)
    user.save(update_fields=["password"])
    record(user.as_caller(), "changed", user, "password")
    transaction.on_commit(lambda: access_changed.send(User, user_id=user.pk, token_id=None))


def first_admin(caller: Caller) -> User:
    """The admin of longest standing. A new installation gets one here, named `admin`."""
    with transaction.atomic():
        admin = User.objects.filter(role=Role.ADMIN, is_active=True).order_by("id").first()
        return admin or create_user(caller, "admin", Role.ADMIN)
