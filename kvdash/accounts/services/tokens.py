import hashlib
import secrets
from contextlib import suppress
from datetime import timedelta

from django.core.exceptions import PermissionDenied
from django.db import OperationalError, transaction
from django.db.models import QuerySet
from django.utils import timezone

from kvdash.accounts.models import Token
from kvdash.accounts.roles import Caller, Role
from kvdash.accounts.services.activity import record
from kvdash.accounts.signals import access_changed
from kvdash.web.validation import save_valid
from kvdash_inference.errors import InputError

PREFIX = "kvd_"
DEFAULT_DAYS = 90
MAX_DAYS = 3650
# Noting every use would turn each read into a write.
LAST_USE_PRECISION = timedelta(minutes=5)


def digest(secret: str) -> str:
    """A fast hash is enough: a secret of 256 random bits cannot be guessed."""
    return hashlib.sha256(secret.encode()).hexdigest()


@transaction.atomic
def create_token(caller: Caller, name: str, role: Role, days: int = DEFAULT_DAYS) -> tuple[Token, str]:
    """A new token of the caller's, and its secret, which cannot be read again."""
    if not caller.role.covers(role):
        raise PermissionDenied(f"Your role is {caller.role}, so you cannot make a token with the role {role}.")
    if caller.token_id and not caller.is_admin:
        raise PermissionDenied("Only an admin's token can make tokens: they would outlive its revocation.")
    if not 1 <= days <= MAX_DAYS:
        raise InputError(f"A token lasts from 1 to {MAX_DAYS:,} days, not {days:,}.", field="days")
    secret = PREFIX + secrets.token_urlsafe(32)
    token = Token(name=name.strip(), role=role, user_id=caller.user_id, digest=digest(secret), prefix=secret[:10])
    token.expires_at = timezone.now() + timedelta(days=days)
    save_valid(token)
    record(caller, "created", token, f"{role}, {days} days")
    return token, secret


@transaction.atomic
def revoke_token(caller: Caller, token: Token) -> None:
    if token.revoked_at:
        return
    token.revoked_at = timezone.now()
    token.save(update_fields=["revoked_at"])
    record(caller, "revoked", token)
    transaction.on_commit(lambda: access_changed.send(Token, user_id=None, token_id=token.pk))


def visible_tokens(caller: Caller) -> QuerySet[Token]:
    tokens = Token.objects.select_related("user").order_by("-id")
    if caller.is_admin:
        return tokens
    return tokens.filter(user=caller.user_id) if caller.user_id else tokens.filter(pk=caller.token_id or 0)


def authenticate_bearer(authorization: str) -> Caller | None:
    """Whose `Authorization` header this is; None unless it holds a token that is in force."""
    scheme, _, secret = authorization.partition(" ")
    if scheme.lower() != "bearer":
        return None
    token = tokens_in_force().filter(digest=digest(secret.strip())).first()
    if token is None:
        return None
    if token.last_used_at is None or timezone.now() - token.last_used_at > LAST_USE_PRECISION:
        with suppress(OperationalError):  # A full disk must not lock everyone out.
            Token.objects.filter(pk=token.pk).update(last_used_at=timezone.now())
    return token.as_caller()


def tokens_in_force() -> QuerySet[Token]:
    tokens = Token.objects.select_related("user").filter(revoked_at=None, expires_at__gt=timezone.now())
    return tokens.exclude(user__is_active=False)
