"""Who may call the gateway. An answer goes on for only as long as its request would still be let in."""

import asyncio
import io
from http import HTTPStatus
from typing import NoReturn

from django.core.exceptions import PermissionDenied
from django.core.handlers.asgi import ASGIRequest
from django.db import Error as DatabaseError
from ninja.utils import check_csrf

from kvdash.accounts.access import demand, required_role
from kvdash.fleet.gateway.answers import GatewayError
from kvdash.live.callers import Admission, Credentials, callers
from kvdash.web.limits import Message


async def admit(scope: Message) -> Admission:
    credentials = Credentials.from_scope(scope)
    try:
        admission = await callers.admit(credentials)
    except DatabaseError as error:
        raise GatewayError(HTTPStatus.SERVICE_UNAVAILABLE, "The database does not answer. Try again.") from error
    if admission is None:
        detail = "Send a token that is in force as `Authorization: Bearer …`. `kvdash token create` makes one."
        raise GatewayError(HTTPStatus.UNAUTHORIZED, detail)
    try:
        demand(admission.caller, required_role(scope["method"], None))
    except PermissionDenied as error:
        raise GatewayError(HTTPStatus.FORBIDDEN, str(error)) from error
    if credentials.session_key and check_csrf(ASGIRequest(scope, io.BytesIO())):
        raise GatewayError(HTTPStatus.FORBIDDEN, "This needs a bearer token, or a session with its X-CSRFToken header.")
    return admission


async def wait_for_refusal(scope: Message) -> NoReturn:
    """Raises the error that a new request would get, once the caller's access has ended."""
    while True:
        admission, withdrawn = await admit(scope), asyncio.Event()
        admission.on_withdrawal.add(withdrawn.set)
        try:
            await withdrawn.wait()
        finally:
            admission.on_withdrawal.discard(withdrawn.set)
