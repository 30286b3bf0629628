from django.contrib.auth.base_user import AbstractBaseUser, BaseUserManager
from django.contrib.auth.validators import UnicodeUsernameValidator
from django.db import models
from django.utils import timezone

from kvdash.accounts.roles import Caller, Role


class User(AbstractBaseUser):
    username = models.CharField(max_length=150, unique=True, validators=[UnicodeUsernameValidator()])
    role = models.CharField(max_length=10, choices=Role, default=Role.VIEWER)
    is_active = models.BooleanField(default=True)
    created_at = models.DateTimeField(default=timezone.now)
    access_changed_at = models.DateTimeField(default=timezone.now)
    """When the password, role or `is_active` was last set. A restore keeps the later state."""

    objects = BaseUserManager["User"]()

    USERNAME_FIELD = "username"

    def as_caller(self) -> Caller:
        return Caller(self.username, Role(self.role), user_id=self.pk, created_at=self.created_at)


class RemovedUser(models.Model):
    """The last state of a user whom a restore removed, in case another brings them back."""

    username = models.CharField(max_length=150)
    created_at = models.DateTimeField()
    password = models.CharField(max_length=128)
    role = models.CharField(max_length=10, choices=Role)
    is_active = models.BooleanField()
    access_changed_at = models.DateTimeField()

    def __str__(self) -> str:
        return self.username


class Token(models.Model):
    """A bearer token. Only its digest is kept, and enough of its start to tell it from others."""

    name = models.CharField(max_length=100)
    role = models.CharField(max_length=10, choices=Role)
    user = models.ForeignKey(User, null=True, blank=True, on_delete=models.CASCADE, related_name="tokens")
    digest = models.CharField(max_length=64, unique=True)
    prefix = models.CharField(max_length=12)
    created_at = models.DateTimeField(default=timezone.now)
    expires_at = models.DateTimeField()
    last_used_at = models.DateTimeField(null=True, blank=True)
    revoked_at = models.DateTimeField(null=True, blank=True)

    def __str__(self) -> str:
        return self.name

    @property
    def state(self) -> str:
        if self.revoked_at:
            return "revoked"
        if self.expires_at <= timezone.now():
            return "expired"
        return "disabled" if self.user and not self.user.is_active else "active"

    @property
    def effective_role(self) -> Role:
        """A token never outranks its user, who may have been demoted since."""
        role = Role(self.role)
        return role if self.user is None or Role(self.user.role).covers(role) else Role(self.user.role)

    def as_caller(self) -> Caller:
        return Caller(
            name=f"{self.user} (token {self.name})" if self.user else f"token {self.name}",
            role=self.effective_role,
            user_id=self.user_id,
            token_id=self.pk,
            expires_at=self.expires_at,
            created_at=(self.user or self).created_at,
        )


class SignInLink(models.Model):
    user = models.ForeignKey(User, on_delete=models.CASCADE, related_name="sign_in_links")
    digest = models.CharField(max_length=64, unique=True)
    expires_at = models.DateTimeField()

    def __str__(self) -> str:
        return f"sign-in link of {self.user}"


class Activity(models.Model):
    """One change. It holds names, not keys, so that it outlives its actor and its subject."""

    created_at = models.DateTimeField(default=timezone.now, db_index=True)
    actor = models.TextField()
    action = models.CharField(max_length=50)
    kind = models.CharField(max_length=50)
    subject = models.TextField()
    detail = models.TextField(blank=True)
    form_digest = models.CharField(max_length=64, blank=True, db_index=True)
    """Of the form that asked for it, by which that form is known if it is sent again."""

    class Meta:
        ordering = ["-id"]

    def __str__(self) -> str:
        return f"{self.actor} {self.action} {self.kind} {self.subject}"
