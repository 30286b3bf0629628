"""The side bar."""

from dataclasses import dataclass
from typing import Any

from django.http import HttpRequest
from django.urls import reverse

from kvdash.accounts.roles import Role


@dataclass(frozen=True)
class Entry:
    label: str
    url_name: str
    role: Role = Role.VIEWER


SECTIONS: dict[str, list[Entry]] = {
    "Run": [
        Entry("Overview", "fleet:overview"),
        Entry("Deployments", "fleet:deployments"),
        Entry("Hosts", "fleet:hosts"),
    ],
    "Plan": [
        Entry("Check", "planning:check"),
        Entry("Search", "planning:plan"),
        Entry("Grid", "planning:grid"),
        Entry("Doctor", "planning:diagnoses"),
        Entry("Replay", "planning:replays"),
        Entry("Saved checks", "planning:checks"),
        Entry("Verifications", "fleet:verifications"),
    ],
    "Watch": [
        Entry("Watched servers", "watching:servers"),
        Entry("Findings", "audits:findings"),
        Entry("Audits", "audits:audits"),
        Entry("Alert rules", "audits:rules"),
        Entry("Notifications", "audits:channels", Role.ADMIN),
        Entry("Warnings", "planning:warnings"),
    ],
    "Profiles": [
        Entry("Models", "profiles:models"),
        Entry("Hardware", "profiles:hardware"),
        Entry("Measurements", "planning:measurements"),
    ],
    "Settings": [
        Entry("Users", "accounts:users", Role.ADMIN),
        Entry("Tokens", "accounts:tokens"),
        Entry("Hub token", "profiles:hub-token", Role.ADMIN),
        Entry("Activity", "accounts:activity", Role.ADMIN),
        Entry("API", "api:openapi-view"),
    ],
}


def navigation(request: HttpRequest) -> dict[str, Any]:
    """Gives every template `caller`, the `sections` that the caller may see, and the `current_url` among them."""
    caller = getattr(request, "caller", None)
    if caller is None:
        return {}
    sections = {
        title: {reverse(entry.url_name): entry.label for entry in entries if caller.role.covers(entry.role)}
        for title, entries in SECTIONS.items()
    }
    above = [url for links in sections.values() for url in links if _leads_to(url, request.path)]
    return {"caller": caller, "sections": sections, "current_url": max(above, key=len, default=None)}


def _leads_to(url: str, path: str) -> bool:
    return path == url or (url != "/" and path.startswith(url.rstrip("/") + "/"))
