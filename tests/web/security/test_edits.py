"""Walks every change to a stored row: raced by that row's deletion, and as the activity log tells it."""

import re

import pytest
from django.apps import apps
from django.db import connection, transaction

from kvdash.accounts.models import Activity
from support.forms import body_as_stored, filled, page_forms
from support.routes import api_operations, page_routes

pytestmark = pytest.mark.usefixtures("installation")

READ_BY_ID = re.compile(r'SELECT .*WHERE .*"(?!accounts_)(\w+)"\."id" = %s')


def changes_to_rows(client):
    """For each method and path, a function that sends it. Keywords replace fields."""

    def page(path, fields):
        return lambda **changed: client.post(path, fields | changed)

    def endpoint(method, path, operation):
        body = body_as_stored(client, path, operation) if method in ("PUT", "PATCH") else {}
        send = getattr(client, method.lower())
        return lambda **changed: send(path, body | changed, "application/json")

    fields = {path: filled(form) for path, form in page_forms(client).items()}
    pages = {("POST", path): page(path, fields.get(path, {})) for path in page_routes() if "/1" in path}
    operations = {route: it for route, it in api_operations().items() if route[0] != "GET" and "/1" in route[1]}
    return pages | {route: endpoint(*route, operation) for route, operation in operations.items()}


class DeleteOnceRead:
    """Deletes the first row that a request reads by its id, just before the request's next statement."""

    def __init__(self):
        self.model, self.has_deleted = None, False

    def __call__(self, execute, sql, *arguments):
        if self.model and not self.has_deleted:
            self.has_deleted = True
            self.model.objects.filter(pk=1).delete()
        elif not self.model and (found := READ_BY_ID.match(sql)):
            self.model = next(model for model in apps.get_models() if model._meta.db_table == found[1])
        return execute(sql, *arguments)


def test_no_change_brings_back_a_row_that_was_deleted_meanwhile(admin):
    raced, faults = {}, []
    admin.raise_request_exception = False
    for route, send in changes_to_rows(admin).items():
        with transaction.atomic(), connection.execute_wrapper(race := DeleteOnceRead()):
            status = send().status_code
            if race.has_deleted:
                raced[route] = status
                faults += [route] * (status >= 500 or race.model.objects.filter(pk=1).exists())
            transaction.set_rollback(True)
    assert faults == []
    assert len(raced) > 30
    assert {route: status for route, status in raced.items() if route[0] == "PUT" and status != 404} == {}


def test_every_rename_is_logged_with_the_old_name_and_the_new(admin):
    logged = {}
    for route, send in changes_to_rows(admin).items():
        with transaction.atomic():
            Activity.objects.all().delete()
            send(name="renamed")
            if activity := Activity.objects.filter(action="changed", subject="renamed").first():
                logged[route] = activity.detail
            transaction.set_rollback(True)
    assert len(logged) >= 10
    assert {route: text for route, text in logged.items() if not re.match(r"name: .+ → renamed", text)} == {}


def test_the_log_gives_the_values_that_changed_but_no_secret(admin):
    changes = changes_to_rows(admin)
    for route, changed, detail in [
        (("POST", "/hardware/1"), {"price_per_hour": "1.25", "owned": 3}, "price_per_hour: 0.8 → 1.25; owned: 2 → 3"),
        (("POST", "/audits/1/edit"), {"least_users": 5, "enabled": ""}, "enabled: yes → no; least_users: none → 5"),
        (("POST", "/channels/1"), {"url": "http://127.0.0.1/s3cret"}, "url: changed"),
        (("POST", "/channels/1"), {}, "nothing changed"),
        (("POST", "/watched-servers/1/edit"), {"api_key": "s3cret", "model": ""}, "api_key: set"),
        (("PATCH", "/api/v1/users/1"), {"role": "viewer"}, "role: admin → viewer"),
        (("PATCH", "/api/v1/deployments/1"), {"replicas": 2}, "replica_count: 1 → 2"),
    ]:
        changes[route](**changed)
        assert Activity.objects.first().detail == detail, route
