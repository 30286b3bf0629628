"""Tells open pages that a user changed something, by watching the activity log."""

from functools import cache
from typing import Any

from django.apps import apps
from django.db import transaction

from kvdash.accounts.models import Activity
from kvdash.live.publishing import publish_latest


def announce_change(instance: Activity, **_: Any) -> None:
    """The frame names only the app, since the log itself is for admins."""
    frame = {"type": "change", "name": _apps_by_kind().get(instance.kind, "")}
    transaction.on_commit(lambda: publish_latest(frame))


@cache
def _apps_by_kind() -> dict[str, str]:
    return {str(model._meta.verbose_name): model._meta.app_label for model in apps.get_models()}
