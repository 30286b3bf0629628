"""An answer under way lasts as long as its caller's access. Nothing is announced here, as with the command line."""

import asyncio
import json
import threading

import pytest
from asgiref.testing import ApplicationCommunicator
from django.utils import timezone

from kvdash.accounts.models import Token, User
from kvdash.accounts.roles import COMMAND_LINE, Role
from kvdash.accounts.services.tokens import create_token, revoke_token
from kvdash.accounts.services.users import create_user, update_user
from kvdash.fleet.gateway.application import Gateway
from kvdash.fleet.models import Replica
from kvdash.live import callers
from kvdash.live.database import query
from support.fleet import add_host, deploy, start
from support.server import PATIENCE_S, wait_until
from support.watched import stand_in

pytestmark = pytest.mark.django_db(transaction=True)


class SlowEngine:
    """Answers until the gateway hangs up, or until it is told to finish."""

    def __init__(self):
        self.streams = True
        self.asked, self.finish, self.hung_up = threading.Event(), threading.Event(), threading.Event()

    def __call__(self, handler):
        if self.streams:
            handler.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/event-stream\r\n\r\ndata: 1\n\n")
        self.asked.set()
        handler.connection.settimeout(0.01)
        while not self.finish.is_set():
            try:
                handler.connection.recv(1)
                return self.hung_up.set()
            except TimeoutError:
                pass
        return handler.wfile.write(b"data: [DONE]\n\n")


@pytest.fixture
def engine(monkeypatch):
    monkeypatch.setattr(callers, "RECHECK_EVERY_S", 0.01)
    add_host("a", "L40S")
    start(deploy())
    with stand_in() as server:
        Replica.objects.update(url=server.url)
        engine = server.answers["/v1/completions"] = SlowEngine()
        yield engine
        engine.finish.set()


def answer_despite(change, engine):
    """The status, and the end of the body, of an operator's request during which `change(user)` happens."""
    user = create_user(COMMAND_LINE, "someone", Role.OPERATOR)
    _, secret = create_token(user.as_caller(), "script", Role.OPERATOR)
    headers = [(b"authorization", f"Bearer {secret}".encode())]

    async def ask():
        gateway = Gateway()
        loops = [asyncio.create_task(part.run()) for part in (gateway, callers.callers)]
        client = ApplicationCommunicator(gateway, {"method": "POST", "path": "/v1/completions", "headers": headers})
        await client.send_input({"type": "http.request", "body": b'{"model": "qwen"}'})
        await asyncio.to_thread(engine.asked.wait, PATIENCE_S)
        messages = [await client.receive_output(PATIENCE_S) for _ in range(2 if engine.streams else 0)]
        await query(change, user)
        while len(messages) < 2 or messages[-1].get("more_body"):
            messages.append(await client.receive_output(PATIENCE_S))
        await asyncio.to_thread(wait_until, lambda: engine.hung_up.is_set() or engine.finish.is_set())
        for loop in loops:
            loop.cancel()
        return messages[0]["status"], b"".join(message["body"] for message in messages[1:]).split(b"data: ")[-1]

    return asyncio.run(ask())


def revoke(user):
    revoke_token(COMMAND_LINE, user.tokens.get())


@pytest.mark.parametrize(
    ("change", "status"),
    [
        (revoke, 401),
        (lambda user: Token.objects.update(expires_at=timezone.now()), 401),
        (lambda user: update_user(COMMAND_LINE, user, is_active=False), 401),
        (lambda user: update_user(COMMAND_LINE, user, Role.VIEWER), 403),
    ],
    ids=["revoked", "expired", "disabled", "demoted"],
)
def test_a_stream_ends_with_an_error_event_when_its_caller_is(engine, change, status):
    _, last_event = answer_despite(change, engine)
    assert json.loads(last_event)["status"] == status


def test_an_answer_that_has_not_begun_is_refused_without_waiting_for_the_tokens_turn(engine, monkeypatch):
    monkeypatch.setattr(callers, "RECHECKS_A_ROUND", 0)
    engine.streams = False
    assert answer_despite(revoke, engine)[0] == 401


def test_a_stream_survives_a_change_that_leaves_its_caller_an_operator(engine):
    def roles():
        return [admission.caller.role for admission in list(callers.callers._admitted.values())]

    def promote(user):
        User.objects.update(role=Role.ADMIN)
        Token.objects.update(role=Role.ADMIN)
        wait_until(lambda: Role.ADMIN in roles())
        engine.finish.set()

    assert answer_despite(promote, engine) == (200, b"[DONE]\n\n")
