from django.utils import timezone

from kvdash.accounts.models import Activity, Token, User
from kvdash.live.callers import Credentials
from support.clients import ApiClient


def make_token(client, role):
    return client.post("/tokens/new", {"name": "script", "role": role, "days": 30})


def role_of(secret):
    return ApiClient(secret).get("/api/v1/me").json().get("role")


def test_a_token_is_shown_once_and_stored_as_a_hash(operator):
    secret = make_token(operator, "operator").context["secret"]
    assert role_of(secret) == "operator"
    assert secret not in operator.get("/tokens").text + str([*Token.objects.values(), *Activity.objects.values()])


def test_a_revoked_token_is_refused(operator):
    made = make_token(operator, "viewer").context
    operator.post(f"/tokens/{made['token'].pk}/revoke")
    answer = ApiClient(made["secret"]).get("/api/v1/me")
    assert (answer.status_code, answer["WWW-Authenticate"]) == (401, "Bearer")


def test_an_expired_token_is_refused(viewer_api):
    Token.objects.update(expires_at=timezone.now())
    assert role_of(viewer_api.token) is None


def test_a_token_never_outranks_its_user(operator):
    assert make_token(operator, "admin").status_code == 403
    secret = make_token(operator, "operator").context["secret"]
    User.objects.update(role="viewer")
    assert role_of(secret) == "viewer"
    User.objects.update(is_active=False)
    assert role_of(secret) is None


def test_a_token_is_listed_with_the_role_and_the_state_that_its_user_leaves_it(operator, admin, admin_api):
    token = make_token(operator, "operator").context["token"]
    admin_api.patch(f"/api/v1/users/{operator.user.pk}", {"role": "viewer", "is_active": False})
    listed = admin_api.get("/api/v1/tokens").json()["items"][0]
    assert (listed["role"], listed["effective_role"], listed["state"]) == ("operator", "viewer", "disabled")
    assert "viewer,operator,disabled" in admin.get("/tokens?format=csv").getvalue().decode()
    assert f"/tokens/{token.pk}/revoke" in admin.get("/tokens").text


def test_only_an_admins_token_makes_tokens(operator_api, admin_api):
    assert operator_api.post("/api/v1/tokens", {"name": "copy"}).status_code == 403
    assert role_of(admin_api.post("/api/v1/tokens", {"name": "copy"}).json()["token"]) == "viewer"


def test_only_an_admin_sees_and_revokes_anothers_token(viewer, operator_api, admin_api):
    address = f"/api/v1/tokens/{make_token(viewer, 'viewer').context['token'].pk}"
    assert [token["name"] for token in operator_api.get("/api/v1/tokens").json()["items"]] == ["operator"]
    assert operator_api.delete(address).status_code == 404
    assert admin_api.delete(address).status_code == 204


def test_changes_past_the_rate_are_refused_for_that_caller_alone(settings, operator_api, admin_api):
    settings.KVDASH_CHANGES_A_MINUTE = 2
    answers = [operator_api.post("/api/v1/hardware-profiles", {"gpu": gpu}) for gpu in ("L4", "T4", "L40S")]
    assert [answer.status_code for answer in answers] == [201, 201, 429]
    assert 0 < int(answers[-1]["Retry-After"]) <= 60
    assert operator_api.get("/api/v1/hardware-profiles").json()["count"] == 2
    assert admin_api.post("/api/v1/hardware-profiles", {"gpu": "L40S"}).status_code == 201


def test_beside_a_proxys_own_token_a_session_counts_on_sockets_and_the_gateway_as_on_pages(operator, viewer_api):
    def roles(authorization):
        cookie = f"kvdash_session={operator.session.session_key}"
        scope = {"headers": [(b"authorization", authorization.encode()), (b"cookie", cookie.encode())]}
        on_pages = operator.get("/api/v1/me", headers={"Authorization": authorization}).json()["role"]
        return on_pages, Credentials.from_scope(scope).identify().role

    assert roles("Bearer of-the-proxy") == ("operator", "operator")
    assert roles(f"Bearer {viewer_api.token}") == ("viewer", "viewer")
