"""The address at which people reach this installation, for links that leave it."""

from pathlib import Path
from urllib.parse import urlsplit

from django.conf import settings
from django.http import HttpRequest

_LOOPBACK = ("", "localhost", "127.0.0.1", "::1")


def public_url(browsed_at: str = "") -> str:
    """`KVDASH_URL`; else a host name that someone reached it by; else where it last listened."""
    if settings.KVDASH_URL:
        return settings.KVDASH_URL
    if (urlsplit(browsed_at).hostname or "") not in _LOOPBACK:
        return browsed_at
    if address_file().exists():
        return address_file().read_text()
    return browsed_at or "http://127.0.0.1:8000"


def browsed_url(request: HttpRequest) -> str:
    """Django has checked its host against the allowed ones."""
    return f"{request.scheme}://{request.get_host()}"


def address_file() -> Path:
    """The web server writes its address here when it starts."""
    return settings.KVDASH_HOME / "address"
