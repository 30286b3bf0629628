"""What a trusted reverse proxy tells us: the client's address and, optionally, who signed in."""

from ipaddress import ip_address

from django.conf import settings
from django.http import HttpRequest

from kvdash.accounts.models import User
from kvdash.accounts.roles import SYSTEM, Role
from kvdash.accounts.services.users import create_user
from kvdash_inference.errors import InputError


def client_address(request: HttpRequest) -> str | None:
    """The nearest address that is not a proxy of ours. Any further one can be forged."""
    chain = [*request.headers.get("X-Forwarded-For", "").split(","), request.META.get("REMOTE_ADDR", "")]
    nearest = None
    for address in map(str.strip, reversed(chain)):
        try:
            nearest = str(ip_address(address))
        except ValueError:
            break
        if not _is_trusted(nearest):
            break
    return nearest


def proxy_user(request: HttpRequest) -> User | None:
    """The user whom the proxy vouches for, created on first sight."""
    header, peer = settings.KVDASH_PROXY_USER_HEADER, request.META.get("REMOTE_ADDR")
    if not (header and peer and _is_trusted(peer) and (username := request.headers.get(header, "").strip())):
        return None
    named = User.objects.filter(username__iexact=username)
    try:
        user = named.first() or create_user(SYSTEM, username, Role(settings.KVDASH_PROXY_ROLE))
    except InputError:  # No valid name, or another request has just created the user.
        return named.filter(is_active=True).first()
    return user if user.is_active else None


def _is_trusted(address: str) -> bool:
    return any(ip_address(address) in network for network in settings.KVDASH_TRUSTED_PROXIES)
