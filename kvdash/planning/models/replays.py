from typing import Any

from django.db import models
from django.urls import reverse
from django.utils import timezone


class StoredTrace(models.Model):
    """Times, lengths and block keys, packed. It is kept for as long as a replay of it is."""

    packed = models.BinaryField()

    def __str__(self) -> str:
        return f"Trace {self.pk}"


class Replay(models.Model):
    """The columns beside the two documents are copies, for lists."""

    class State(models.TextChoices):
        QUEUED = "queued"
        RUNNING = "running"
        DONE = "done"
        FAILED = "failed"

    trace = models.ForeignKey(StoredTrace, on_delete=models.CASCADE, related_name="replays")
    name = models.TextField(db_index=True)
    setup = models.TextField(db_index=True)
    state = models.CharField(max_length=10, choices=State, default=State.QUEUED, db_index=True)
    progress = models.FloatField(default=0)
    error = models.TextField(blank=True)
    hit_rate = models.FloatField(null=True, blank=True, db_index=True)
    created_by = models.TextField(db_index=True)
    created_at = models.DateTimeField(default=timezone.now, db_index=True)
    heard_at = models.DateTimeField(null=True, blank=True, help_text="When its worker last reported.")
    request = models.JSONField()
    report = models.JSONField(null=True, blank=True)

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse("planning:replay", args=[self.pk])

    @property
    def is_unfinished(self) -> bool:
        return self.state in (self.State.QUEUED, self.State.RUNNING)

    def to_json(self) -> dict[str, Any]:
        names = ("id", "name", "setup", "state", "progress", "error", "hit_rate", "created_by", "created_at", "request")
        return {name: getattr(self, name) for name in names} | {"url": self.get_absolute_url()} | (self.report or {})
