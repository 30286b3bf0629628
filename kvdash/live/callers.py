"""Who is asking, for what is served ahead of Django's middleware: the websocket and the gateway.

A caller is looked up once and then remembered, so that a request costs no query. What is remembered
is checked again all the time, and at once when any process announces a change of access.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import import_module
from itertools import islice
from typing import Any

from django.conf import settings
from django.contrib.auth import get_user
from django.db import Error as DatabaseError
from django.http import HttpRequest, parse_cookie

from kvdash.accounts.models import User
from kvdash.accounts.roles import Caller
from kvdash.accounts.services.tokens import PREFIX, authenticate_bearer, tokens_in_force
from kvdash.live.bus import Message
from kvdash.live.database import query
from kvdash.live.hub import hub

RECHECK_EVERY_S = 1
RECHECKS_A_ROUND = 25
FORGET_AFTER_S = 300

logger = logging.getLogger(__name__)


@dataclass(frozen=True, repr=False)
class Credentials:
    authorization: str = ""
    session_key: str = ""

    @classmethod
    def from_scope(cls, scope: Mapping[str, Any]) -> "Credentials":
        headers = {name: value.decode("latin-1") for name, value in scope["headers"]}
        # Another scheme or token may come from a single sign-on in front, beside our session.
        if headers.get(b"authorization", "").lower().partition("bearer ")[2].lstrip().startswith(PREFIX):
            return cls(authorization=headers[b"authorization"])
        return cls(session_key=parse_cookie(headers.get(b"cookie", "")).get(settings.SESSION_COOKIE_NAME, ""))

    def identify(self) -> Caller | None:
        if self.authorization:
            return authenticate_bearer(self.authorization)
        request = HttpRequest()
        request.session = import_module(settings.SESSION_ENGINE).SessionStore(self.session_key)
        user = get_user(request)
        return user.as_caller() if isinstance(user, User) else None


@dataclass
class Admission:
    caller: Caller
    used_at: float = field(default_factory=time.monotonic)
    on_withdrawal: set[Callable[[], None]] = field(default_factory=set)
    """Open connections put their way to close here."""


class Callers:
    def __init__(self) -> None:
        self._admitted: dict[Credentials, Admission] = {}
        self._rechecks: set[asyncio.Task[None]] = set()
        hub.listen("access", self._on_access_changed)

    async def admit(self, credentials: Credentials) -> Admission | None:
        if credentials not in self._admitted:
            if (caller := await query(credentials.identify)) is None:
                return None
            self._admitted.setdefault(credentials, Admission(caller))
        admission = self._admitted[credentials]
        if admission.caller.expires_at and admission.caller.expires_at.timestamp() <= time.time():
            self._withdraw(credentials)
            return None
        admission.used_at = time.monotonic()
        return admission

    async def run(self) -> None:
        """Expiry announces nothing, nor does the command line without Redis, and an announcement can be lost."""
        while True:
            await asyncio.sleep(RECHECK_EVERY_S)
            with suppress(DatabaseError):
                await self._withdraw_ended_tokens()
            for credentials in list(islice(self._admitted, RECHECKS_A_ROUND)):
                await self._recheck(credentials)

    async def _withdraw_ended_tokens(self) -> None:
        """One query for all of them, so that none waits for its turn to be checked again."""
        known = {admission.caller.token_id for admission in self._admitted.values() if admission.caller.token_id}
        tokens = tokens_in_force().filter(pk__in=known)
        in_force: set[int] = await query(set, tokens.values_list("pk", flat=True))
        for token_id in known - in_force:
            self._on_access_changed({"token_id": token_id})

    def _on_access_changed(self, message: Message) -> None:
        for credentials, admission in list(self._admitted.items()):
            field_name = "token_id" if message["token_id"] else "user_id"
            if getattr(admission.caller, field_name) != message[field_name]:
                continue
            if message["token_id"] or not admission.on_withdrawal:
                self._withdraw(credentials)
            else:  # A user who signed out in one browser keeps the sockets of another.
                recheck = asyncio.create_task(self._recheck(credentials))
                self._rechecks.add(recheck)
                recheck.add_done_callback(self._rechecks.discard)

    async def _recheck(self, credentials: Credentials) -> None:
        try:
            caller = await query(credentials.identify)
        except DatabaseError as error:
            logger.debug("A caller cannot be checked again: %s", error)
            return
        if (admission := self._admitted.get(credentials)) is None:
            return
        is_idle = not admission.on_withdrawal and time.monotonic() - admission.used_at > FORGET_AFTER_S
        if is_idle or caller != admission.caller:
            self._withdraw(credentials)
        else:  # To the back of the line.
            self._admitted[credentials] = self._admitted.pop(credentials)

    def _withdraw(self, credentials: Credentials) -> None:
        for close in list(self._admitted.pop(credentials).on_withdrawal):
            close()


callers = Callers()
