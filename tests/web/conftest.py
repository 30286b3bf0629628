"""A client for each role. `viewer`, `operator` and `admin` are signed in; the `_api` ones carry a token."""

import pytest
from django.test import Client

from support.clients import ApiClient, signed_in, token_for
from support.hub import local_hub


@pytest.fixture
def anonymous(db):
    return Client()


@pytest.fixture
def viewer(db):
    return signed_in("viewer")


@pytest.fixture
def operator(db):
    return signed_in("operator")


@pytest.fixture
def admin(db):
    return signed_in("admin")


@pytest.fixture
def viewer_api(db):
    return ApiClient(token_for("viewer"))


@pytest.fixture
def operator_api(db):
    return ApiClient(token_for("operator"))


@pytest.fixture
def admin_api(db):
    return ApiClient(token_for("admin"))


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with local_hub(monkeypatch, tmp_path / "hub") as server:
        yield server
