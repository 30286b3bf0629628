import pytest

from support.receivers import webhook


@pytest.fixture
def hook():
    with webhook() as server:
        yield server
