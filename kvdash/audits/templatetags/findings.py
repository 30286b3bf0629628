from collections.abc import Mapping
from typing import Any

from django import template

from kvdash.audits.models import Channel, Finding
from kvdash.web.figures import number, size

register = template.Library()
SHOWN = 5


@register.simple_tag
def open_findings() -> dict[str, Any]:
    """For the overview: the gravest of those that nobody has seen to."""
    unattended = Finding.objects.in_state("open")
    gravest = list(unattended.gravest_first()[:SHOWN])
    return {
        "gravest": gravest,
        "count": unattended.count(),
        "is_sent": Channel.objects.filter(enabled=True).exists(),
    }


@register.simple_tag
def findings_about(kind: str, target_id: int) -> list[Finding]:
    """For a target's page: its unresolved findings, then the resolved that are still silenced."""
    own = Finding.objects.about(kind, target_id)
    return [*own.unresolved().gravest_first(), *own.in_state("silenced").exclude(resolved_at=None)]


@register.filter
def shown_evidence(evidence: Mapping[str, Any]) -> list[tuple[str, object]]:
    return [(name.removesuffix("_bytes"), _shown(name, value)) for name, value in evidence.items()]


def _shown(name: str, value: Any) -> object:
    if name.endswith("_bytes"):
        return size(value)
    return number(value) if isinstance(value, int) else value
