"""/ws/live and the gateway's own answers, on a real server with no engine."""

import httpx
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from kvdash.web.limits import body_limit_bytes
from support.flows import CLAMPING, SMOLLM, complete, live, next_frame
from support.server import running

pytestmark = pytest.mark.xdist_group("live")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with running(tmp_path_factory.mktemp("live"), "web") as server:
        yield server


@pytest.fixture(scope="module")
def admin(server):
    with server.client() as client:
        yield client


def new_client(admin, role):
    token = admin.post("/api/v1/tokens", json={"name": role, "role": role}).raise_for_status().json()
    client = httpx.Client(base_url=admin.base_url, headers={"Authorization": f"Bearer {token['token']}"}, timeout=120)
    return token["id"], client


def clamp(client):
    body = {"model": SMOLLM, "hardware": {"gpu": "cpu"}, "settings": CLAMPING}
    return client.post("/api/v1/checks", json=body).raise_for_status().json()


@pytest.mark.parametrize("headers", [{}, {"Authorization": "Bearer unknown"}])
def test_a_socket_needs_a_token_or_a_session(server, headers):
    with pytest.raises(InvalidStatus, match="403"):
        connect(server.url.replace("http", "ws") + "/ws/live", additional_headers=headers, proxy=None)


def test_a_socket_from_another_sites_page_is_refused(server, admin):
    with pytest.raises(InvalidStatus, match="403"):
        live(admin, origin="http://elsewhere.example")
    with live(admin, origin=server.url) as socket:
        assert next_frame(socket, "snapshot")


def test_a_viewer_gets_a_snapshot_then_each_check_and_clamp_by_name(admin):
    with live(new_client(admin, "viewer")[1]) as socket:
        next_frame(socket, "snapshot")
        check = clamp(admin)

        assert next_frame(socket, "check")["id"] == check["id"]
        warning = next_frame(socket, "warning")
    assert (warning["name"], warning["code"]) == (SMOLLM, "max_model_len_clamped")


def test_a_client_that_comes_back_gets_what_it_missed_once_and_in_order(admin):
    with live(admin) as socket:
        seq = next_frame(socket, "snapshot")["seq"]
    missed = [clamp(admin)["id"] for _ in range(3)]

    with live(admin, f"?after={seq}") as socket:
        next_frame(socket, "snapshot")
        later = clamp(admin)["id"]

        assert [next_frame(socket, "warning")["check_id"] for _ in range(4)] == [*missed, later]


def test_revoking_a_token_closes_its_socket_and_shuts_the_gateway(admin):
    token_id, client = new_client(admin, "operator")
    with live(client) as socket, live(admin) as others:
        assert client.get("/v1/models").json() == {"object": "list", "data": []}
        admin.delete(f"/api/v1/tokens/{token_id}").raise_for_status()

        with pytest.raises(ConnectionClosed, match="1008"):
            next_frame(socket, "never")
        assert client.get("/v1/models").status_code == 401
        assert clamp(admin)["id"] == next_frame(others, "check")["id"]


def test_the_gateway_takes_an_operator_and_names_what_is_wrong(server, admin):
    answers = {
        401: httpx.get(f"{server.url}/v1/models"),
        403: complete(new_client(admin, "viewer")[1], "tiny"),
        404: complete(admin, "tiny"),
        400: admin.post("/v1/completions", content=b"[" * 100_000),
        405: admin.get("/v1/completions"),
        413: admin.post("/v1/completions", content=b" " * (body_limit_bytes("/v1/") + 1)),
    }

    assert {status: answer.status_code for status, answer in answers.items()} == {status: status for status in answers}
    assert {answer.headers["content-type"] for answer in answers.values()} == {"application/problem+json"}
    assert "No deployment named 'tiny'" in answers[404].json()["error"]["message"]
    assert {type(answer.json()["error"]["code"]) for answer in answers.values()} == {str}


def test_the_gateway_answers_the_health_check_that_guidellm_begins_with(server, admin):
    assert admin.get("/health").json() == {"status": "ok"}
    assert httpx.get(f"{server.url}/health").status_code == 401
