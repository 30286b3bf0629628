"""Who is asking, and what they may do."""

from dataclasses import dataclass
from datetime import datetime

from django.db import models


class Role(models.TextChoices):
    """Each role may do all that those before it may."""

    VIEWER = "viewer"
    OPERATOR = "operator"
    ADMIN = "admin"

    def covers(self, other: "Role") -> bool:
        return Role.values.index(self) >= Role.values.index(other)


@dataclass(frozen=True)
class Caller:
    """A signed-in user, a token, or the product itself. The command line's tokens have no user."""

    name: str
    role: Role
    user_id: int | None = None
    token_id: int | None = None
    expires_at: datetime | None = None
    created_at: datetime | None = None
    """Of the user, or of a token that has none."""

    @property
    def key(self) -> str:
        """The same for all of one user's sessions and tokens, and for no one else.

        An id alone will not do, since another installation's backup has given the same ids to
        others.
        """
        owner = f"user:{self.user_id}" if self.user_id else f"token:{self.token_id}"
        return f"{owner}:{self.created_at}"

    @property
    def is_operator(self) -> bool:
        return self.role.covers(Role.OPERATOR)

    @property
    def is_admin(self) -> bool:
        return self.role.covers(Role.ADMIN)


COMMAND_LINE = Caller("command line", Role.ADMIN)
SYSTEM = Caller("kvdash", Role.ADMIN)
