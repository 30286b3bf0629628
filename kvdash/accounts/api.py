from datetime import datetime

from django.db.models import QuerySet
from django.shortcuts import get_object_or_404
from ninja import Field, Router, Schema, Status
from ninja.pagination import paginate

from kvdash.accounts.access import UserRequest, requires
from kvdash.accounts.models import Activity, Token, User
from kvdash.accounts.roles import Caller, Role
from kvdash.accounts.services import links, tokens, users
from kvdash.web.json_body import Body

router = Router(tags=["Accounts"])


class CallerOut(Schema):
    name: str
    role: Role
    expires_at: datetime | None


class UserIn(Body):
    username: str = Field(min_length=1, max_length=150)
    role: Role = Role.VIEWER


class UserChange(Body):
    role: Role | None = None
    is_active: bool | None = None


class UserOut(Schema):
    id: int
    username: str
    role: Role
    is_active: bool
    last_login: datetime | None
    created_at: datetime


class LinkOut(Schema):
    url: str


class TokenIn(Body):
    name: str = Field(min_length=1, max_length=100)
    role: Role = Role.VIEWER
    days: int = Field(tokens.DEFAULT_DAYS, ge=1, le=tokens.MAX_DAYS)


class TokenOut(Schema):
    id: int
    name: str
    role: Role
    effective_role: Role
    prefix: str
    state: str
    user_id: int | None
    created_at: datetime
    expires_at: datetime
    last_used_at: datetime | None


class NewTokenOut(TokenOut):
    token: str


class ActivityOut(Schema):
    id: int
    created_at: datetime
    actor: str
    action: str
    kind: str
    subject: str
    detail: str


@router.get("/me", response=CallerOut)
def get_caller(request: UserRequest) -> Caller:
    """Whose token or session this is."""
    return request.caller


@router.get("/users", response=list[UserOut])
@requires(Role.ADMIN)
@paginate
def list_users(request: UserRequest) -> QuerySet[User]:
    """Every user, by name."""
    return User.objects.order_by("username")


@router.post("/users", response={201: UserOut})
@requires(Role.ADMIN)
def add_user(request: UserRequest, body: UserIn) -> Status[User]:
    """Adds a user, who then needs a sign-in link."""
    return Status(201, users.create_user(request.caller, body.username, body.role))


@router.patch("/users/{int:user_id}", response=UserOut)
@requires(Role.ADMIN)
def change_user(request: UserRequest, user_id: int, body: UserChange) -> User:
    """Changes a user's role, or disables them."""
    user = get_object_or_404(User, pk=user_id)
    users.update_user(request.caller, user, body.role, body.is_active)
    return user


@router.post("/users/{int:user_id}/sign-in-links", response={201: LinkOut})
@requires(Role.ADMIN)
def make_sign_in_link(request: UserRequest, user_id: int) -> Status[LinkOut]:
    """A link that signs the user in once, within a day. It ends their earlier link."""
    path = links.create_link(request.caller, get_object_or_404(User, pk=user_id))
    return Status(201, LinkOut(url=request.build_absolute_uri(path)))


@router.get("/tokens", response=list[TokenOut])
@paginate
def list_tokens(request: UserRequest) -> QuerySet[Token]:
    """Your tokens; for an admin, everyone's."""
    return tokens.visible_tokens(request.caller)


@router.post("/tokens", response={201: NewTokenOut})
@requires(Role.VIEWER)
def make_token(request: UserRequest, body: TokenIn) -> Status[dict[str, object]]:
    """Makes a token of at most your own role, whose secret is shown only here. Of tokens, only an admin's may."""
    token, secret = tokens.create_token(request.caller, body.name, body.role, body.days)
    return Status(201, {**TokenOut.from_orm(token).dict(), "token": secret})


@router.delete("/tokens/{int:token_id}", response={204: None})
@requires(Role.VIEWER)
def revoke_token(request: UserRequest, token_id: int) -> Status[None]:
    """Revokes a token, and ends its websockets and its `/v1` requests."""
    tokens.revoke_token(request.caller, get_object_or_404(tokens.visible_tokens(request.caller), pk=token_id))
    return Status(204, None)


@router.get("/activity", response=list[ActivityOut])
@requires(Role.ADMIN)
@paginate
def list_activity(request: UserRequest) -> QuerySet[Activity]:
    """Every change, newest first."""
    return Activity.objects.all()
