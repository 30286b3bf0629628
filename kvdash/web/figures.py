"""Figures as people read them. These filters are built in: a template needs no `load`."""

import re
from datetime import datetime

from django import template
from django.utils import timezone
from django.utils.html import escape, format_html
from django.utils.safestring import mark_safe

from kvdash.web.relative_time import describe
from kvdash_inference.hardware.units import format_bytes

register = template.Library()
NOTHING = "—"


@register.filter
def size(size_bytes: int | None) -> str:
    """2684354560 as `2.50 GiB`."""
    return format_bytes(size_bytes) if isinstance(size_bytes, int | float) else NOTHING


@register.filter
def number(value: float | None, decimals: int = 0) -> str:
    return f"{value:,.{decimals}f}" if isinstance(value, int | float) else NOTHING


@register.filter
def compact(count: int) -> str:
    """8190735360 as `8.2B`."""
    for letter, unit in (("T", 10**12), ("B", 10**9), ("M", 10**6)):
        if count >= unit:
            return f"{count / unit:.1f}{letter}"
    return number(count)


@register.filter
def percent(fraction: float | None, decimals: int = 0) -> str:
    return f"{fraction:.{decimals}%}" if isinstance(fraction, int | float) else NOTHING


@register.filter
def when(moment: datetime | None) -> str:
    """`3 hours ago` or `in 2 days`, with the exact time on hover."""
    if not moment:
        return NOTHING
    text = describe(moment - timezone.now())
    exact = f"{moment:%Y-%m-%d %H:%M:%S %Z}"
    return format_html('<time datetime="{}" title="{}">{}</time>', moment.isoformat(), exact, text)


@register.filter
def badge(state: str | None) -> str:
    """A verdict, state, severity or basis. The style sheet colours it by its `data-state`."""
    return format_html('<span class="badge" data-state="{0}">{0}</span>', state) if state else NOTHING


@register.filter
def with_code(text: str) -> str:
    """Shows what stands between backticks as code."""
    return mark_safe(re.sub(r"`([^`]+)`", r"<code>\1</code>", escape(text)))


@register.filter
def unbroken_flags(command: str) -> str:
    """A browser would otherwise wrap a command at the hyphens inside a flag."""
    return mark_safe(re.sub(r"(?<= )--[a-z0-9-]{1,32}", r'<span class="flag">\g<0></span>', escape(command)))
