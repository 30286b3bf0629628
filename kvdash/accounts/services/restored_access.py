"""A restore brings data back, but no access that has ended since.

What is known of a user or a revoked token is kept even if the backup lacks them, since the next
backup may not.
"""

from dataclasses import dataclass
from operator import itemgetter
from typing import Any

from django.utils import timezone

from kvdash.accounts.models import RemovedUser, SignInLink, Token, User

_USER_FIELDS = ("username", "created_at", "password", "role", "is_active", "access_changed_at")
# Ids differ from one installation to the next, and most have an `admin`.
_identity = itemgetter("username", "created_at")


@dataclass(frozen=True)
class Access:
    users: list[dict[str, Any]]
    revoked_tokens: list[Token]
    link_digests: list[str]


def read_access() -> Access:
    revoked = Token.objects.exclude(revoked_at=None).select_related("user")
    return Access(_known_users(), list(revoked), list(SignInLink.objects.values_list("digest", flat=True)))


def reapply_access(before: Access) -> None:
    """Call it once the backup's rows are in place, in the same transaction."""
    _keep_latest_users(before.users)
    for token in before.revoked_tokens:
        _keep_revoked(token)
    SignInLink.objects.exclude(digest__in=before.link_digests).delete()


def _known_users() -> list[dict[str, Any]]:
    return [dict(row) for model in (User, RemovedUser) for row in model.objects.values(*_USER_FIELDS)]


def _keep_latest_users(before: list[dict[str, Any]]) -> None:
    """The backup's may be the later state, as on a standby that is given each night's."""
    in_order = sorted([*_known_users(), *before], key=itemgetter("access_changed_at"))
    latest = {_identity(user): user for user in in_order}
    for restored in list(User.objects.values(*_USER_FIELDS)):
        if (user := latest.pop(_identity(restored))) != restored:
            User.objects.filter(username=user["username"]).update(**user)
    RemovedUser.objects.all().delete()
    RemovedUser.objects.bulk_create(RemovedUser(**user) for user in latest.values())


def _keep_revoked(token: Token) -> None:
    is_restored = Token.objects.filter(digest=token.digest).update(revoked_at=token.revoked_at)
    if is_restored or token.expires_at <= timezone.now():
        return
    if owner := token.user:
        token.user = User.objects.filter(username=owner.username, created_at=owner.created_at).first()
    token.pk = None
    token.save()
