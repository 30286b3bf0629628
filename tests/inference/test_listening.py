import resource

import pytest

from kvdash_inference.errors import InputError
from kvdash_inference.listening import listen


def test_a_server_can_hold_more_connections_than_the_usual_limit():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, limits[1]))
    try:
        with listen("127.0.0.1", 0):
            assert resource.getrlimit(resource.RLIMIT_NOFILE)[0] == min(10_240, limits[1])
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_a_port_in_use_is_named():
    with listen("127.0.0.1", 0) as first, pytest.raises(InputError, match=f":{first.getsockname()[1]}: .* --port"):
        listen(*first.getsockname())
