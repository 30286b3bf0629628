"""Walks every page and endpoint. A new route that opens anything wider than the default must be named here."""

import copy
import re

import pytest
from django.apps import apps
from django.db import connection, transaction
from django.test import Client
from django.test.utils import CaptureQueriesContext

from kvdash.accounts.models import SignInLink, Token
from kvdash.api import api
from kvdash.audits.models import Channel
from kvdash.fleet.models import Replica, WatchedServer
from kvdash.live.snapshot import greeting
from support.clients import ApiClient, signed_in, token_for
from support.installation import MARKUP
from support.routes import api_operations, every_route, page_routes

pytestmark = pytest.mark.usefixtures("installation")

PUBLIC = {"/healthz", "/sign-in", "/sign-in/1"}
VIEWER_MAY_SEND = {
    "/account",
    "/api/v1/checks/preview",
    "/api/v1/diffs",
    "/api/v1/plans",
    "/api/v1/tokens",
    "/api/v1/tokens/1",
    "/check/fill",
    "/diff",
    "/sign-out",
    "/tokens/1/revoke",
    "/tokens/new",
}
ADMIN_ONLY = re.compile(r"(/api/v1)?/(users|activity|hub-token|channels|deliveries)(/.*)?")
WRITE = re.compile(r'(?:INSERT INTO|UPDATE|DELETE FROM) "(\w+)"')


def answers(client, routes=None):
    """Each request is undone before the next."""
    found = {}
    for method, path in routes or every_route():
        cookies = copy.deepcopy(client.cookies)
        with transaction.atomic():
            found[method, path] = client.generic(method, path, "{}", "application/json")
            transaction.set_rollback(True)
        client.cookies = cookies
    return found


def forbidden(client, routes=None):
    return {route for route, answer in answers(client, routes).items() if answer.status_code == 403}


def changes():
    return [(method, path) for method, path in every_route() if method != "GET" and path not in PUBLIC]


def test_the_installation_has_a_row_in_every_table():
    ours = [model for model in apps.get_models() if model.__module__.startswith("kvdash.")]
    assert not [model for model in ours if model._meta.app_label != "live" and not model.objects.exists()]


@pytest.mark.parametrize("headers", [{}, {"Authorization": "Bearer kvd_unknown"}])
def test_nothing_is_open_but_health_and_signing_in(headers):
    def is_challenge(answer):
        return answer.status_code == 401 or answer.get("Location", "").startswith("/sign-in?next=")

    assert {path for (_, path), it in answers(Client(headers=headers)).items() if not is_challenge(it)} == PUBLIC


@pytest.mark.parametrize("has_token", [False, True])
def test_a_viewer_changes_nothing_but_their_own_account(has_token):
    client = ApiClient(token_for("viewer")) if has_token else signed_in("viewer")
    allowed = {path for _, path in set(changes()) - forbidden(client, changes())}
    assert allowed - VIEWER_MAY_SEND == set()


def test_only_an_admin_manages_users_and_secrets_or_sets_an_address_to_call(operator):
    schemas = api.get_openapi_schema()["components"]["schemas"]

    def takes_url(operation):
        names = re.findall(r"schemas/(\w+)", str(operation.get("requestBody")))
        return any("url" in field for name in names for field in schemas[name].get("properties", ()))

    setting_urls = {route for route, operation in api_operations().items() if takes_url(operation)}
    assert ("POST", "/api/v1/watched-servers") in setting_urls
    guarded = setting_urls | {route for route in every_route() if ADMIN_ONLY.fullmatch(route[1])}
    assert forbidden(operator, guarded) == guarded
    for path, page in answers(operator, [("GET", path) for path in page_routes()]).items():
        assert not re.search(r'<(input|textarea)[^>]* name="\w*url', page.text), path


def test_a_session_changes_nothing_without_its_csrf_token():
    assert forbidden(signed_in("admin", enforce_csrf_checks=True), changes()) == set(changes())


def test_an_admin_is_let_in_everywhere_sees_names_as_text_and_reads_no_secret_back(admin):
    WatchedServer.objects.update(api_key="key-of-a-server")
    Replica.objects.update(api_key="key-of-an-engine")
    secrets = ["hf_stored", "key-of-a", Channel.objects.get().url, admin.user.password]
    secrets += [*Token.objects.values_list("digest", flat=True), *SignInLink.objects.values_list("digest", flat=True)]
    found = answers(admin)
    assert {route for route, answer in found.items() if answer.status_code in (401, 403)} == set()
    pages = {route: answer for route, answer in found.items() if "html" in answer.get("Content-Type", "")}
    assert {route for route, page in pages.items() if "<img src=x" in page.text} == set()
    assert all("default-src 'none'" in page["Content-Security-Policy"] for page in pages.values())
    lists = [path for (method, path), page in pages.items() if method == "GET" and "format=csv" in page.text]
    exports = {path: admin.get(path, {"format": "csv"}).text for path in lists}
    assert MARKUP[:4] in exports["/models"]
    assert {path for path, text in exports.items() if re.search(r'(^|,)"?=1', text, re.MULTILINE)} == set()
    shown = {route: answer.text for route, answer in found.items()} | exports | {"/ws/live": str(greeting(0))}
    assert [(route, secret) for route, text in shown.items() for secret in secrets if secret in text] == []


def test_whatever_request_changes_a_table_is_in_the_activity_log(admin):
    def tables_written(route):
        with CaptureQueriesContext(connection) as queries:
            answers(admin, [route])
        return {found[1] for query in queries if (found := WRITE.match(query["sql"]))} - {"django_session"}

    written = {route: tables for route in changes() if (tables := tables_written(route))}
    assert len(written) > 30
    assert [route for route, tables in written.items() if "accounts_activity" not in tables] == []


def test_an_id_that_is_too_large_for_any_table_is_not_found(admin):
    routes = [(method, re.sub(r"/1\b", f"/{10**30}", path)) for method, path in every_route() if "/1" in path]
    assert {answer.status_code for answer in answers(admin, routes).values()} <= {404, 405, 410, 422}
