"""The commands that set an installation up, and what only a real server shows."""

import socket
import subprocess
import sys

import httpx
import pytest

from support.server import environment, run_kvdash, running

TLS = {"KVDASH_URL": "https://kvdash.example.com"}
FROM_PROXY = {"Host": "kvdash.example.com", "X-Forwarded-Proto": "https"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with running(tmp_path_factory.mktemp("home"), "web", **TLS) as server:
        yield server


@pytest.fixture(scope="module")
def operator(server):
    with server.client("operator") as client:
        yield client


def test_it_listens_on_loopback_and_keeps_its_files_private(server):
    assert server.url.startswith("http://127.0.0.1:")
    assert server.first_link().startswith("https://kvdash.example.com/sign-in/")
    state = [server.home, *(path for path in server.home.iterdir() if path != server.log)]
    assert [path for path in state if path.stat().st_mode & 0o077] == []


def test_behind_tls_it_redirects_secures_its_cookies_and_passes_djangos_check(server):
    assert httpx.get(f"{server.url}/sign-in").headers["Location"].startswith("https://")
    page = httpx.get(f"{server.url}/sign-in", headers=FROM_PROXY)
    assert "Secure" in page.headers["Set-Cookie"]
    assert "max-age" in page.headers["Strict-Transport-Security"]
    check = [sys.executable, "-m", "django", "check", "--deploy", "--fail-level=WARNING", "--settings=kvdash.settings"]
    subprocess.run(check, env=environment(server.home, **TLS), check=True)


def test_a_token_from_the_command_line_works_until_it_is_revoked_there(server):
    with server.client("viewer") as client:
        [token] = client.get("/api/v1/tokens", headers=FROM_PROXY).json()["items"]
        server.run("token", "revoke", str(token["id"]))
        assert client.get("/api/v1/me", headers=FROM_PROXY).status_code == 401


def test_a_new_user_gets_a_link_and_a_taken_name_is_bad_input(server):
    link = server.run("user", "create", "ops", "--role", "operator")
    assert "Welcome, ops" in httpx.get(link.replace(TLS["KVDASH_URL"], server.url), headers=FROM_PROXY).text
    again = run_kvdash(server.home, "user", "create", "OPS")
    assert (again.returncode, "only by case" in again.stderr) == (2, True)


@pytest.mark.parametrize("is_chunked", [False, True])
def test_a_body_past_its_senders_limit_is_refused_unread(server, operator, is_chunked):
    def post(client, path, size_bytes):
        body = b" " * size_bytes
        answer = client.post(server.url + path, content=iter([body]) if is_chunked else body, headers=FROM_PROXY)
        return answer.status_code, answer.json()["detail"]

    assert post(operator, "/api/v1/checks", 4 * 2**20 + 1) == (413, "A request to this address is limited to 4 MiB.")
    assert "not valid JSON" in post(operator, "/api/v1/checks", 2**20)[1]
    with httpx.Client(timeout=120) as stranger:
        assert post(stranger, "/api/v1/replays", 2**20)[0] == 401
        page = stranger.post(f"{server.url}/replays", content=b" " * 2**20, headers=FROM_PROXY)
        assert (page.status_code, "<p>Sign in again" in page.text) == (401, True)


def test_a_port_in_use_is_bad_input(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        refused = run_kvdash(tmp_path, "up", "--port", str(taken.getsockname()[1]))
    assert (refused.returncode, "Choose another --port" in refused.stderr) == (2, True)


@pytest.mark.parametrize(
    "variable", ["KVDASH_TRUSTED_PROXIES", "KVDASH_CHANGES_A_MINUTE", "KVDASH_PROXY_ROLE", "KVDASH_URL", "DATABASE_URL"]
)
def test_a_variable_that_cannot_be_read_is_named(tmp_path, variable):
    refused = run_kvdash(tmp_path, "login-link", **{variable: "nonsense"})
    assert (refused.returncode, variable in refused.stderr) == (2, True)
