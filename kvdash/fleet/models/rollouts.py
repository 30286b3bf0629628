from django.db import models

from kvdash.fleet.discovery.capacity import ServiceCapacity, describe_rollout
from kvdash.fleet.models.watched import WatchedServer


class ServerRollout(models.Model):
    """A discovered service's move to pods of another revision."""

    server = models.ForeignKey(WatchedServer, on_delete=models.CASCADE, related_name="rollouts")
    started_at = models.DateTimeField()
    finished_at = models.DateTimeField(null=True, blank=True)
    before = models.JSONField()
    after = models.JSONField(null=True, blank=True)

    class Meta:
        ordering = ["-id"]

    def __str__(self) -> str:
        return self.message

    @property
    def message(self) -> str:
        return describe_rollout(ServiceCapacity(**self.before), self.after and ServiceCapacity(**self.after))
