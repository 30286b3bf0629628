from typing import Any

from django.apps import AppConfig
from django.db.models.signals import post_save

from kvdash.accounts.signals import access_changed
from kvdash.live import bus


def announce_change_of_access(user_id: int | None, token_id: int | None, **_: Any) -> None:
    bus.send({"type": "access", "user_id": user_id, "token_id": token_id})


class LiveConfig(AppConfig):
    name = "kvdash.live"

    def ready(self) -> None:
        from kvdash.live.changes import announce_change  # It needs the models, which are loaded only now.

        access_changed.connect(announce_change_of_access)
        post_save.connect(announce_change, sender="accounts.Activity")
