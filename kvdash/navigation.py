"""The side bar, and the tabs between the pages that share one of its entries."""

from dataclasses import dataclass
from functools import cache
from typing import Any

from django.http import HttpRequest
from django.urls import reverse
from django.utils.text import slugify

from kvdash.accounts.roles import Role


@dataclass(frozen=True)
class Tab:
    label: str
    url_name: str
    role: Role = Role.VIEWER


@dataclass(frozen=True)
class MenuItem:
    label: str
    icon: str
    """A symbol of `components/icons.html`."""
    url: str
    tabs: dict[str, str]
    """The labels of its pages, by their addresses."""


_SECTIONS: dict[str, dict[str, list[Tab]]] = {
    "": {"Overview": [Tab("Overview", "fleet:overview")]},
    "Plan": {
        "Check": [
            Tab("Check", "planning:check"),
            Tab("Saved checks", "planning:checks"),
            Tab("Verifications", "fleet:verifications"),
            Tab("Measured speeds", "planning:speeds"),
        ],
        "Search": [Tab("Search", "planning:plan"), Tab("Grid", "planning:grid")],
        "Diff": [Tab("Diff", "planning:diff"), Tab("Stored manifests", "planning:manifests")],
        "Doctor": [Tab("Doctor", "planning:diagnoses"), Tab("Measurements", "planning:measurements")],
        "Replay": [Tab("Replay", "planning:replays")],
    },
    "Run": {
        "Deployments": [Tab("Deployments", "fleet:deployments"), Tab("Warnings", "planning:warnings")],
        "Hosts": [Tab("Hosts", "fleet:hosts")],
    },
    "Watch": {
        "Watched servers": [Tab("Watched servers", "watching:servers"), Tab("Sources", "discovery:sources")],
        "Findings": [Tab("Findings", "audits:findings")],
        "Audits": [Tab("Audits", "audits:audits")],
        "Alerts": [Tab("Notifications", "audits:channels", Role.ADMIN), Tab("Alert rules", "audits:rules")],
    },
    "Manage": {
        "Models": [Tab("Models", "profiles:models"), Tab("Hub token", "profiles:hub-token", Role.ADMIN)],
        "Hardware": [Tab("Hardware", "profiles:hardware")],
        "Access": [
            Tab("Tokens", "accounts:tokens"),
            Tab("Users", "accounts:users", Role.ADMIN),
            Tab("Activity", "accounts:activity", Role.ADMIN),
        ],
        "API": [Tab("API", "api:openapi-view")],
    },
}


def navigation(request: HttpRequest) -> dict[str, Any]:
    """Gives every template `caller`, the `sections` that they may see, and the page's place."""
    caller = getattr(request, "caller", None)
    if caller is None:
        return {}
    sections = _sections_for(caller.role)
    entry_at = {url: entry for entries in sections.values() for entry in entries for url in entry.tabs}
    url = max((url for url in entry_at if _leads_to(url, request.path)), key=len, default="")
    return {"caller": caller, "sections": sections, "current_entry": entry_at.get(url), "current_url": url}


@cache
def _sections_for(role: Role) -> dict[str, list[MenuItem]]:
    def entry(label: str, pages: list[Tab]) -> MenuItem:
        tabs = {reverse(page.url_name): page.label for page in pages if role.covers(page.role)}
        return MenuItem(label, slugify(label), next(iter(tabs)), tabs)

    return {title: [entry(*each) for each in entries.items()] for title, entries in _SECTIONS.items()}


def _leads_to(url: str, path: str) -> bool:
    return path == url or (url != "/" and path.startswith(url.rstrip("/") + "/"))
