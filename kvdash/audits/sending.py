"""Apprise, kept to services on the network."""

import logging
import re
from typing import Any
from urllib.parse import parse_qsl, unquote

from kvdash_inference.errors import InputError

MAX_URL_CHARACTERS = 2000
SEND_TIMEOUT_S = 8
PAGERDUTY = "PagerDuty"

# Apprise can also write to this machine's desktop, logs and devices, so only these schemes pass.
SERVICES = {
    "Slack": ("slack",),
    "Email": ("mailto", "mailtos"),
    PAGERDUTY: ("pagerduty",),
    "Webhook": ("json", "jsons", "form", "forms"),
    "Discord": ("discord",),
    "Teams": ("workflow", "workflows"),
    "Google Chat": ("gchat",),
    "Mattermost": ("mmost", "mmosts"),
    "Opsgenie": ("opsgenie",),
    "Telegram": ("tgram",),
}
_SERVICE_OF = {scheme: service for service, schemes in SERVICES.items() for scheme in schemes}
# Likewise its options: `template`, `pgppub` and others name files to read.
# Retries are ours, so that each is logged.
_OPTIONS = {
    *("to", "cc", "bcc", "from", "name", "reply", "user", "pass", "smtp", "mode", "port"),
    *("verify", "method", "channel", "channels", "team", "botname", "thread", "topic"),
    *("token", "key", "image", "footer", "region", "group", "class", "priority", "tags"),
    *("sig", "sp", "sv", "api-version"),
}
_TONES = {"info": "info", "warning": "warning", "critical": "failure", "resolved": "success"}
_EXPECTED = (
    "Paste a Slack or Discord webhook, any other https:// webhook, "
    "or one of Apprise's addresses such as "
    "mailtos://user:password@example.com?to=ops@example.com or pagerduty://INTEGRATION_KEY@API_KEY."
)

# Apprise's warnings quote addresses. They go to the delivery log instead, without the secrets.
logging.getLogger("apprise").propagate = False


def read_address(given: str) -> tuple[str, str]:
    """The address to keep, and its service. An error never quotes it: it is a secret."""
    url = given.strip().strip("<>\"'")
    scheme, _, rest = url.partition("://")
    if not rest or len(url) > MAX_URL_CHARACTERS or not url.isprintable() or " " in url:
        raise InputError(f"This is not an address. {_EXPECTED}", field="url")
    scheme = scheme.lower()
    if scheme in ("http", "https"):
        # Apprise knows chat services' own addresses. Any other takes JSON, and keeps its query.
        if known := _instantiate(url, quietly=True):
            return url, _service(known.url().partition("://")[0], rest)
        place, mark, query = rest.partition("?")
        scheme = scheme.replace("http", "json")
        rest = place + mark + "&".join(f"-{part}" for part in query.split("&") if part)
    service = _service(scheme, rest)
    if not _instantiate(url := f"{scheme}://{rest}", quietly=True):
        message = f"This {service} address is incomplete or mistyped. {_EXPECTED}"
        raise InputError(message, field="url")
    return url, service


def send(url: str, *, topic: str, tone: str, title: str, body: str) -> str | None:
    """None if the service took the message; else why not."""
    import apprise

    if url.startswith("pagerduty://"):
        url += f"{'&' if '?' in url else '?'}action=map&dedup={topic}"
    sender = apprise.Apprise(asset=_asset())
    sender.add(_instantiate(url))
    with sender.notify(_inert(body), _inert(title), _TONES[tone], "text", timeout=SEND_TIMEOUT_S) as result:
        if result:
            return None
        reasons = [entry.message for entry in result.logs() if entry.level in ("WARNING", "ERROR")]
    reason = " ".join(dict.fromkeys(reasons)) or "The service did not answer in time."
    return _without_secrets(reason, url)[:500]


def _service(scheme: str, rest: str) -> str:
    if scheme not in _SERVICE_OF:
        raise InputError(f"kvdash sends only to {', '.join(SERVICES)}. {_EXPECTED}", field="url")
    # Apprise splits at a semicolon too. A leading sign marks a header, a parameter or a field.
    options = re.split("[&;?]", rest)[1:]
    names = (unquote(option.partition("=")[0]).strip().lower() for option in options)
    if any(name and name not in _OPTIONS and name[0] not in "+-:" for name in names):
        message = f"The address has an option that is not one of {', '.join(sorted(_OPTIONS))}."
        raise InputError(message, field="url")
    return _SERVICE_OF[scheme]


def _instantiate(url: str, *, quietly: bool = False) -> Any:
    import apprise

    try:
        return apprise.Apprise.instantiate(url, asset=_asset(), suppress_exceptions=quietly)
    except ValueError:
        return None


def _asset() -> Any:
    import apprise

    unbranded: dict[str, Any] = {
        "app_id": "kvdash",
        "app_desc": "kvdash",
        "image_url_mask": "",
        "image_url_logo": "",
    }
    return apprise.AppriseAsset(**unbranded, http_redirects=False, pgp_autogen=False, allow_templates=False)


def _inert(text: str) -> str:
    """A name such as `<!channel>` or `@everyone` must not call anyone."""
    text = re.sub(r"<(?=[!@#]|\w+:)", "‹", text)
    return re.sub(r"@(?=(everyone|here|channel|all)\b)", "@\N{ZERO WIDTH SPACE}", text)


def _without_secrets(text: str, url: str) -> str:
    place, _, query = url.partition("://")[2].partition("?")
    parts = {*re.split("[/@:]", place), *(value for _, value in parse_qsl(query))}
    for part in sorted({*parts, *map(unquote, parts)}, key=len, reverse=True):
        if len(part) > 3:
            text = text.replace(part, "…")
    return text
