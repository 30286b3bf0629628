"""A change is carried out once, and its answer says whether it was stored."""

import re

import pytest
from django.db import IntegrityError, OperationalError, connection

from kvdash.accounts.models import Token, User
from kvdash.live.models import StoredFrame
from kvdash.planning.models import Check
from support.clients import ApiClient, signed_in, token_for

CHECK = {"model": "Qwen/Qwen3-8B", "hardware": {"gpu": "L4"}}


def form_of(client, path, **fields):
    return {"csrfmiddlewaretoken": re.search(r'csrfmiddlewaretoken" value="(\w+)', client.get(path).text)[1], **fields}


def full_disk_for(table):
    return failing_insert(table, OperationalError("database or disk is full"))


def failing_insert(table, error):
    def refuse(execute, sql, *arguments):
        if sql.startswith(f'INSERT INTO "{table}"'):
            raise error
        return execute(sql, *arguments)

    return connection.execute_wrapper(refuse)


def test_reloading_the_page_of_a_new_token_makes_no_second_one(admin):
    form = form_of(admin, "/tokens/new", name="ci", role="viewer", days=90)
    assert "kvd_" in admin.post("/tokens/new", form).text
    again = admin.post(
        "/tokens/new", form, follow=True, headers={"Host": "testserver", "Referer": "http://testserver/tokens"}
    )
    assert again.request["PATH_INFO"] == "/tokens"
    assert "carried out only once: admin created token ci" in again.text
    assert Token.objects.count() == 1


def test_a_form_that_is_opened_anew_or_was_refused_is_no_repeat(admin):
    form = form_of(admin, "/tokens/new", name="ci", role="viewer", days=90)
    with full_disk_for("accounts_activity"):
        admin.raise_request_exception = False
        assert admin.post("/tokens/new", form).status_code == 503
    admin.post("/tokens/new", form)
    admin.post("/tokens/new", form_of(admin, "/tokens/new", name="ci", role="viewer", days=90))
    assert Token.objects.count() == 2


def test_a_repeat_is_not_told_that_its_own_name_is_taken(admin):
    form = form_of(admin, "/users/new", username="ada", role="viewer")
    admin.post("/users/new", form)
    assert "admin created user ada" in admin.post("/users/new", form, follow=True).text


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize(
    ("table", "status"), [("planning_check", 503), ("accounts_activity", 503), ("live_storedframe", 201)]
)
def test_on_a_full_disk_a_check_is_stored_exactly_if_the_answer_says_so(table, status):
    client = ApiClient(token_for("operator"))
    client.raise_request_exception = False
    with full_disk_for(table):
        assert client.post("/api/v1/checks", CHECK).status_code == status
    assert (Check.objects.count(), StoredFrame.objects.count()) == (status == 201, 0)


def test_a_broken_constraint_answers_409_and_stores_nothing(operator_api):
    operator_api.raise_request_exception = False
    with failing_insert("accounts_activity", IntegrityError("duplicate key")):
        assert operator_api.post("/api/v1/checks", CHECK).status_code == 409
    assert not Check.objects.exists()


@pytest.mark.django_db(transaction=True)
def test_a_failure_after_the_change_does_not_pass_for_a_failure_of_the_change():
    admin = signed_in("admin", raise_request_exception=False)
    with full_disk_for("django_session"):
        answer = admin.post("/account", dict.fromkeys(["new_password1", "new_password2"], "a long phrase"))
    assert (answer.status_code, User.objects.get().check_password("a long phrase")) == (202, True)
    assert "The change is stored" in answer.text


def test_on_a_full_disk_no_user_is_added_without_a_link_and_no_link_is_used_up(admin, anonymous):
    admin.raise_request_exception = anonymous.raise_request_exception = False
    form = {"username": "ada", "role": "viewer"}
    with full_disk_for("accounts_signinlink"):
        assert admin.post("/users/new", form).status_code == 503
    link = admin.post("/users/new", form).context["link"]
    with full_disk_for("django_session"):
        assert anonymous.post(link).status_code == 503
    assert anonymous.post(link).status_code == 302
