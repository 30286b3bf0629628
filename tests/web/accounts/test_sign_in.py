from datetime import timedelta
from ipaddress import ip_network

import pytest
from axes.models import AccessAttempt
from django.test import Client
from django.utils import timezone

from kvdash.accounts import lockout
from kvdash.accounts.models import Activity, SignInLink, User
from kvdash.accounts.roles import COMMAND_LINE, Role
from kvdash.accounts.services.links import create_link
from kvdash.accounts.services.users import create_user, set_password, update_user

PASSWORD = "a long and odd phrase"


@pytest.fixture
def user(db):
    user = create_user(COMMAND_LINE, "someone", Role.OPERATOR)
    set_password(user, PASSWORD)
    return user


def name_of(client, **options):
    return client.get("/api/v1/me", **options).json().get("name")


def sign_in(client, password, address="/sign-in", **options):
    return client.post(address, {"username": "someone", "password": password}, **options)


def test_a_link_survives_a_preview_and_signs_in_once(user):
    link, first, second = create_link(COMMAND_LINE, user), Client(), Client()
    assert second.get(link).status_code == 200
    first.post(link)
    assert second.post(link).status_code == 410
    assert (name_of(first), name_of(second)) == ("someone", None)


def test_an_old_link_does_not_sign_in(user, anonymous):
    link = create_link(COMMAND_LINE, user)
    SignInLink.objects.update(expires_at=timezone.now() - timedelta(seconds=1))
    assert anonymous.post(link).status_code == 410


def disable_for_a_while(user):
    update_user(COMMAND_LINE, user, is_active=False)
    update_user(COMMAND_LINE, user, is_active=True)


@pytest.mark.parametrize(
    "end",
    [lambda user: create_link(COMMAND_LINE, user), lambda user: set_password(user, "another"), disable_for_a_while],
    ids=["a newer link", "a new password", "disabling"],
)
def test_a_link_does_not_outlive(user, anonymous, end):
    link = create_link(COMMAND_LINE, user)
    anothers = create_link(COMMAND_LINE, create_user(COMMAND_LINE, "another", Role.VIEWER))
    end(user)
    assert (anonymous.post(link).status_code, anonymous.post(anothers).status_code) == (410, 302)


def test_enabling_a_user_does_not_bring_their_sessions_back(user, anonymous, viewer):
    sign_in(anonymous, PASSWORD)
    disable_for_a_while(user)
    assert (name_of(anonymous), name_of(viewer)) == (None, "viewer")


def test_two_changes_to_one_user_do_not_undo_each_other(user):
    read_meanwhile = User.objects.get()
    update_user(COMMAND_LINE, user, is_active=False)
    update_user(COMMAND_LINE, read_meanwhile, role=Role.VIEWER)
    assert User.objects.values_list("role", "is_active").get() == ("viewer", False)
    assert Activity.objects.first().detail == "role: operator → viewer"


def test_after_a_link_a_new_password_needs_no_old_one_and_ends_other_sessions(user, anonymous):
    other = Client()
    sign_in(other, PASSWORD)
    assert "old_password" in other.get("/account").context["form"].fields
    anonymous.post(create_link(COMMAND_LINE, user))
    anonymous.post("/account", dict.fromkeys(["new_password1", "new_password2"], "another long phrase"))
    assert (name_of(anonymous), name_of(other)) == ("someone", None)


def test_sign_in_leads_back_but_never_to_another_site(user):
    assert sign_in(Client(), PASSWORD, "/sign-in?next=/models").url == "/models"
    assert sign_in(Client(), PASSWORD, "/sign-in?next=//elsewhere.example").url == "/"


def test_five_wrong_passwords_lock_the_name_whatever_address_is_claimed(user, anonymous):
    for attempt in range(5):
        sign_in(anonymous, "wrong", headers={"X-Forwarded-For": f"192.0.2.{attempt}"})
    assert sign_in(anonymous, PASSWORD).status_code == 429
    assert sign_in(Client(), PASSWORD, REMOTE_ADDR="192.0.2.99").status_code == 302
    anonymous.post(create_link(COMMAND_LINE, user))
    assert name_of(anonymous) == "someone"


def test_one_address_cannot_try_a_password_on_name_after_name(user, anonymous, monkeypatch):
    monkeypatch.setattr(lockout, "FAILURES_AN_ADDRESS", 3)
    for name in "abc":
        assert anonymous.post("/sign-in", {"username": name, "password": "wrong"}).status_code == 200
    assert sign_in(anonymous, PASSWORD).status_code == 429
    assert sign_in(Client(), PASSWORD, REMOTE_ADDR="192.0.2.99").status_code == 302


def test_many_addresses_cannot_share_out_the_guessing_of_one_name_and_the_pause_ends(user, anonymous, monkeypatch):
    monkeypatch.setattr(lockout, "FAILURES_A_NAME", 3)
    for attempt in range(3):
        assert sign_in(anonymous, "wrong", REMOTE_ADDR=f"192.0.2.{attempt}").status_code == 200
    assert sign_in(anonymous, PASSWORD).status_code == 429
    assert AccessAttempt.objects.update(attempt_time=timezone.now() - timedelta(minutes=16)) == 3
    assert sign_in(anonymous, PASSWORD).status_code == 302


def test_each_sign_in_is_logged_with_its_means_and_address(user):
    sign_in(Client(), PASSWORD, REMOTE_ADDR="192.0.2.7")
    Client().post(create_link(COMMAND_LINE, user))
    logged = Activity.objects.filter(action="signed in as", actor="someone").values_list("detail", flat=True)
    assert list(logged) == ["with a link, from 127.0.0.1", "with a password, from 192.0.2.7"]


def test_a_proxys_header_counts_only_when_turned_on_and_from_that_proxy(db, settings):
    named = {"headers": {"X-User": "guest"}}
    settings.KVDASH_TRUSTED_PROXIES = [ip_network("192.0.2.0/24")]
    assert name_of(Client(), REMOTE_ADDR="192.0.2.1", **named) is None
    settings.KVDASH_PROXY_USER_HEADER = "X-User"
    assert name_of(Client(), REMOTE_ADDR="198.51.100.1", **named) is None
    assert name_of(Client(), REMOTE_ADDR="192.0.2.1", **named) == "guest"
    assert User.objects.get().role == "viewer"
    User.objects.update(is_active=False)
    assert name_of(Client(), REMOTE_ADDR="192.0.2.1", **named) is None


def test_the_last_admin_cannot_be_demoted(admin):
    form = admin.post(f"/users/{admin.user.pk}", {"role": "viewer", "is_active": "on"}).context["form"]
    assert "only admin" in form.errors["role"][0]


def test_an_added_user_comes_in_by_the_link_until_disabled(admin, admin_api, anonymous):
    anonymous.post(admin.post("/users/new", {"username": "new", "role": "operator"}).context["link"])
    assert name_of(anonymous) == "new"
    admin_api.patch(f"/api/v1/users/{User.objects.get(username='new').pk}", {"is_active": False})
    assert name_of(anonymous) is None
