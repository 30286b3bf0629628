from django.db import models
from django.utils import timezone

from kvdash.fleet.models.deployments import Deployment


class Event(models.Model):
    """A moment in a deployment's life."""

    class Kind(models.TextChoices):
        PLACED = "placed"
        STARTED = "started"
        RESTARTED = "restarted"
        CHANGED = "changed"
        ROLLED_BACK = "rolled_back"
        CLAMPED = "clamped"
        REFUSED = "refused"
        FAILED = "failed"
        STOPPED = "stopped"

    deployment = models.ForeignKey(Deployment, on_delete=models.CASCADE, related_name="events")
    kind = models.CharField(max_length=20, choices=Kind)
    message = models.TextField()
    created_at = models.DateTimeField(default=timezone.now, db_index=True)

    class Meta:
        ordering = ["-id"]

    def __str__(self) -> str:
        return f"{self.kind}: {self.message}"
