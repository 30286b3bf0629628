"""Django test clients that are let in."""

from django.test import Client

from kvdash.accounts.roles import COMMAND_LINE, Role
from kvdash.accounts.services.tokens import create_token
from kvdash.accounts.services.users import create_user


def signed_in(role, username=None, **options):
    """A client with a session; its user is `client.user`."""
    client = Client(**options)
    client.user = create_user(COMMAND_LINE, username or role, Role(role))
    client.force_login(client.user, "django.contrib.auth.backends.ModelBackend")
    return client


def token_for(role):
    return create_token(COMMAND_LINE, role, Role(role))[1]


class ApiClient(Client):
    """Sends its token, and bodies as JSON unless told another content type."""

    def __init__(self, token):
        super().__init__(enforce_csrf_checks=True, headers={"Authorization": f"Bearer {token}"})
        self.token = token

    def post(self, path, data=None, content_type="application/json", **options):
        return super().post(path, data, content_type, **options)

    def put(self, path, data=None, content_type="application/json", **options):
        return super().put(path, data, content_type, **options)

    def patch(self, path, data=None, content_type="application/json", **options):
        return super().patch(path, data, content_type, **options)
