from django.db import models

from kvdash.fleet.models.hosts import Host
from kvdash_inference.hardware.device import Device


class ReplicaQuerySet(models.QuerySet["Replica"]):
    def with_host(self) -> "ReplicaQuerySet":
        large = ("host__reported_devices", "host__folders")
        return self.select_related("host").defer(*large).order_by("pk")


class Replica(models.Model):
    """One engine of a deployment, and its place. The row lasts until the engine has exited."""

    class State(models.TextChoices):
        WAITING = "waiting"
        STARTING = "starting"
        RUNNING = "running"

    deployment = models.ForeignKey(
        "fleet.Deployment",
        on_delete=models.CASCADE,
        related_name="replicas",
    )
    host = models.ForeignKey(Host, on_delete=models.CASCADE, related_name="replicas")
    device_ids = models.JSONField()
    """In the order of the ranks."""
    smallest_device = models.JSONField()
    """What a check of this replica is run against."""
    claims = models.JSONField()
    """The bytes set aside for it, by device.

    Its host tier and offloaded weights are claims on `cpu`.
    """
    wanted = models.BooleanField(default=True)
    generation = models.PositiveIntegerField(default=0)
    """Its deployment's, when it was placed."""

    state = models.CharField(max_length=10, choices=State, default=State.WAITING)
    pid = models.PositiveIntegerField(null=True, blank=True)
    url = models.TextField(blank=True)
    api_key = models.CharField(max_length=64, blank=True)
    """New at each start, and known only to the engine and the gateway."""
    max_model_len = models.PositiveBigIntegerField(null=True, blank=True)
    """As its engine granted it."""
    progress = models.JSONField(null=True, blank=True)
    occupancy = models.JSONField(null=True, blank=True)
    started_at = models.DateTimeField(null=True, blank=True)
    restarts = models.PositiveIntegerField(default=0)
    failures = models.PositiveIntegerField(default=0)
    """In a row, without a healthy run between them."""
    retry_at = models.DateTimeField(null=True, blank=True)

    objects = ReplicaQuerySet.as_manager()

    def __str__(self) -> str:
        return f"replica {self.pk}"

    @property
    def device(self) -> Device:
        return Device.from_json(self.smallest_device)

    @property
    def is_serving(self) -> bool:
        return self.wanted and self.state == self.State.RUNNING

    @property
    def is_outdated(self) -> bool:
        return self.generation != self.deployment.generation

    @property
    def is_stale(self) -> bool:
        return self.state != self.State.WAITING and self.host.is_silent

    @property
    def shown_state(self) -> str:
        if self.is_stale:
            return "stale"
        return self.state if self.wanted else "stopping"
