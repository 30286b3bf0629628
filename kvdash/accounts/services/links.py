"""One-time sign-in links."""

import secrets
from datetime import timedelta

from django.db import transaction
from django.db.models import QuerySet
from django.urls import reverse
from django.utils import timezone

from kvdash.accounts.models import SignInLink, User
from kvdash.accounts.roles import Caller
from kvdash.accounts.services.activity import record
from kvdash.accounts.services.tokens import digest
from kvdash_inference.errors import InputError

LIFETIME = timedelta(hours=24)


@transaction.atomic
def create_link(caller: Caller, user: User) -> str:
    """The path of a new link, which takes the place of the user's earlier one."""
    user.refresh_from_db(from_queryset=User.objects.select_for_update())
    if not user.is_active:
        message = f"{user} is disabled. An admin can enable the account under Access › Users."
        raise InputError(message)
    user.sign_in_links.all().delete()
    secret = secrets.token_urlsafe(32)
    SignInLink.objects.create(user=user, digest=digest(secret), expires_at=timezone.now() + LIFETIME)
    record(caller, "made a sign-in link for", user)
    return reverse("accounts:link", args=[secret], urlconf="kvdash.urls")


def link_owner(secret: str) -> User | None:
    link = _usable(secret).first()
    return link.user if link else None


def use_link(secret: str) -> User | None:
    """Of two requests that race, only the one whose delete removes the row gets the user."""
    user = link_owner(secret)
    deleted, _ = SignInLink.objects.filter(digest=digest(secret)).delete()
    return user if deleted else None


def _usable(secret: str) -> QuerySet[SignInLink]:
    return SignInLink.objects.filter(digest=digest(secret), expires_at__gt=timezone.now(), user__is_active=True)
