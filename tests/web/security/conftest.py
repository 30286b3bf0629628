import socket

import pytest
from django.db import transaction
from huggingface_hub import constants

from support.installation import populate
from support.watched import stand_in


@pytest.fixture(scope="module")
def populated(django_db_setup, django_db_blocker):
    """Filled once for a module, in a transaction around those of its tests."""
    with django_db_blocker.unblock(), transaction.atomic():
        with stand_in() as server:
            populate(server.url)
        yield
        transaction.set_rollback(True)


@pytest.fixture
def installation(populated, db, monkeypatch):
    """Something of every kind. The network is cut, so that no made-up name or address is ever called."""

    def refuse(*arguments, **options):
        raise OSError("This test has no network.")

    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)
