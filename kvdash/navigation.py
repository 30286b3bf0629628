"""The side bar, and the tabs between the pages that share one of its entries."""

from dataclasses import dataclass
from functools import cache
from typing import Any

from django.http import HttpRequest
from django.urls import reverse
from django.utils.text import slugify

from kvdash.accounts.roles import Role


@dataclass(frozen=True)
class Page:
    label: str
    url_name: str
    role: Role = Role.VIEWER


@dataclass(frozen=True)
class Entry:
    label: str
    icon: str
    """A symbol of `components/icons.html`."""
    url: str
    tabs: dict[str, str]
    """The labels of its pages, by their addresses."""


_SECTIONS: dict[str, dict[str, list[Page]]] = {
    "": {"Overview": [Page("Overview", "fleet:overview")]},
    "Plan": {
        "Check": [
            Page("Check", "planning:check"),
            Page("Saved checks", "planning:checks"),
            Page("Verifications", "fleet:verifications"),
        ],
        "Search": [Page("Search", "planning:plan"), Page("Grid", "planning:grid")],
        "Doctor": [Page("Doctor", "planning:diagnoses"), Page("Measurements", "planning:measurements")],
        "Replay": [Page("Replay", "planning:replays")],
    },
    "Run": {
        "Deployments": [Page("Deployments", "fleet:deployments"), Page("Warnings", "planning:warnings")],
        "Hosts": [Page("Hosts", "fleet:hosts")],
    },
    "Watch": {
        "Watched servers": [Page("Watched servers", "watching:servers")],
        "Findings": [Page("Findings", "audits:findings")],
        "Audits": [Page("Audits", "audits:audits")],
        "Alerts": [Page("Notifications", "audits:channels", Role.ADMIN), Page("Alert rules", "audits:rules")],
    },
    "Manage": {
        "Models": [Page("Models", "profiles:models"), Page("Hub token", "profiles:hub-token", Role.ADMIN)],
        "Hardware": [Page("Hardware", "profiles:hardware")],
        "Access": [
            Page("Tokens", "accounts:tokens"),
            Page("Users", "accounts:users", Role.ADMIN),
            Page("Activity", "accounts:activity", Role.ADMIN),
        ],
        "API": [Page("API", "api:openapi-view")],
    },
}


def navigation(request: HttpRequest) -> dict[str, Any]:
    """Gives every template `caller`, the `sections` that the caller may see, and where among them the page is."""
    caller = getattr(request, "caller", None)
    if caller is None:
        return {}
    sections = _sections_for(caller.role)
    entry_at = {url: entry for entries in sections.values() for entry in entries for url in entry.tabs}
    url = max((url for url in entry_at if _leads_to(url, request.path)), key=len, default="")
    return {"caller": caller, "sections": sections, "current_entry": entry_at.get(url), "current_url": url}


@cache
def _sections_for(role: Role) -> dict[str, list[Entry]]:
    def entry(label: str, pages: list[Page]) -> Entry:
        tabs = {reverse(page.url_name): page.label for page in pages if role.covers(page.role)}
        return Entry(label, slugify(label), next(iter(tabs)), tabs)

    return {title: [entry(*each) for each in entries.items()] for title, entries in _SECTIONS.items()}


def _leads_to(url: str, path: str) -> bool:
    return path == url or (url != "/" and path.startswith(url.rstrip("/") + "/"))
