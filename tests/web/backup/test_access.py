"""A restore brings back no access that has ended."""

import shutil
import sqlite3
from contextlib import closing

import pytest
from django.test import Client

from kvdash.accounts.models import RemovedUser, Token, User
from kvdash.accounts.roles import COMMAND_LINE, Role
from kvdash.accounts.services.links import create_link
from kvdash.accounts.services.tokens import create_token, revoke_token
from kvdash.accounts.services.users import create_user, first_admin, set_password, update_user
from support.clients import ApiClient, signed_in


def role_of(client):
    return client.get("/api/v1/me").json().get("role")


def standing(name):
    return User.objects.values_list("role", "is_active").get(username=name)


@pytest.fixture
def admin(kvdash):
    return signed_in("admin")


def test_what_has_ended_since_the_backup_stays_ended_and_the_rest_goes_on(admin, back_up, restore):
    (revoked, revoked_secret), (_, kept_secret) = (create_token(COMMAND_LINE, name, Role.VIEWER) for name in "ab")
    gone, demoted, careful = (create_user(COMMAND_LINE, name, Role.OPERATOR) for name in ("gone", "demoted", "careful"))
    set_password(careful, "leaked")
    thief = Client()
    thief.post("/sign-in", {"username": "careful", "password": "leaked"})
    used_link, unused_link = create_link(COMMAND_LINE, demoted), create_link(COMMAND_LINE, admin.user)
    assert role_of(thief) == "operator"
    backup = back_up()

    revoke_token(COMMAND_LINE, revoked)
    update_user(COMMAND_LINE, gone, is_active=False)
    update_user(COMMAND_LINE, demoted, Role.VIEWER)
    set_password(careful, "fresh")
    Client().post(used_link)
    restore(backup)

    assert (role_of(ApiClient(revoked_secret)), role_of(ApiClient(kept_secret))) == (None, "viewer")
    assert (standing("gone"), standing("demoted")) == (("operator", False), ("viewer", True))
    assert User.objects.get(username="careful").check_password("fresh")
    assert (role_of(thief), role_of(admin)) == (None, "admin")
    assert (Client().post(used_link).status_code, Client().post(unused_link).status_code) == (410, 302)


def test_that_holds_after_a_backup_that_knew_neither_the_user_nor_the_token(admin, back_up, restore):
    older = back_up("older.db")
    user = create_user(COMMAND_LINE, "gone", Role.OPERATOR)
    token, secret = create_token(COMMAND_LINE, "leaked", Role.ADMIN)
    newer = back_up("newer.db")
    update_user(COMMAND_LINE, user, is_active=False)
    revoke_token(COMMAND_LINE, token)

    restore(older)
    assert User.objects.get() == admin.user
    restore(newer)
    assert (standing("gone"), role_of(ApiClient(secret))) == (("operator", False), None)
    assert (Token.objects.count(), RemovedUser.objects.count()) == (1, 0)


def test_a_standby_takes_what_has_ended_from_a_later_backup_of_0_1_0(restore, old_backup, tmp_path):
    later = shutil.copy(old_backup, tmp_path / "later.db")
    with closing(sqlite3.connect(later)) as database:
        database.executescript("""
            UPDATE accounts_user SET is_active = 0;
            UPDATE accounts_token SET revoked_at = created_at;
            INSERT INTO accounts_activity (created_at, actor, action, kind, subject, detail)
            SELECT datetime(created_at, '+1 day'), 'admin', 'changed', 'user', username, '' FROM accounts_user;
        """)
    for backup in (old_backup, later, old_backup):
        restore(backup)
    assert (standing("first"), {token.state for token in Token.objects.all()}) == (("admin", False), {"revoked"})


def test_another_installations_user_inherits_nothing_from_one_with_the_same_id_and_name(restore, old_backup):
    namesake = User.objects.create(pk=1, username="first", role=Role.VIEWER)
    token = Token.objects.create(pk=1, role=Role.VIEWER, expires_at=namesake.created_at)
    browser = Client()
    browser.force_login(namesake, "django.contrib.auth.backends.ModelBackend")
    restore(old_backup)
    assert (standing("first"), role_of(browser)) == (("admin", True), None)
    assert User.objects.get(pk=1).as_caller().key != namesake.as_caller().key
    assert Token.objects.get(pk=1).as_caller().key != token.as_caller().key


def test_the_command_line_lets_an_admin_in_where_a_restore_has_left_none(admin, back_up, restore):
    backup = back_up()
    create_user(COMMAND_LINE, "successor", Role.ADMIN)
    update_user(COMMAND_LINE, admin.user, is_active=False)
    assert "kvdash login-link" in restore(backup)
    assert (first_admin(COMMAND_LINE).username, standing("admin")) == ("admin-2", ("admin", False))
