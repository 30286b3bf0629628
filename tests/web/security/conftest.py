import socket

import pytest
from huggingface_hub import constants

from support.installation import populate
from support.watched import stand_in


@pytest.fixture
def installation(db, monkeypatch):
    """Something of every kind. After that the network is cut, so that no made-up name or address is ever called."""

    def refuse(*arguments, **options):
        raise OSError("This test has no network.")

    with stand_in() as server:
        populate(server.url)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)
