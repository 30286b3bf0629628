from django.db import models
from django.urls import reverse
from django.utils import timezone

from kvdash.fleet.models.deployments import Deployment
from kvdash.planning.models import Check
from kvdash_inference.capacity.result import CheckResult


class VerificationQuerySet(models.QuerySet["Verification"]):
    def listed(self) -> "VerificationQuerySet":
        large = ("predicted", "deployment__shape", "deployment__config")
        return self.select_related("deployment").defer(*large)


class Verification(models.Model):
    """A check's promise put to a real engine, which runs as a short-lived deployment."""

    subject = models.ForeignKey(
        Check,
        null=True,
        blank=True,
        on_delete=models.SET_NULL,
        related_name="verifications",
    )
    deployment = models.OneToOneField(
        Deployment,
        on_delete=models.CASCADE,
        related_name="verification",
    )
    predicted = models.JSONField()
    measured = models.JSONField(null=True, blank=True)
    shortfalls = models.JSONField(default=list, blank=True)
    """Each way in which the engine gave less than was promised."""
    host_name = models.TextField(blank=True)
    device_name = models.TextField(blank=True)
    created_at = models.DateTimeField(default=timezone.now)
    finished_at = models.DateTimeField(null=True, blank=True)

    objects = VerificationQuerySet.as_manager()

    def __str__(self) -> str:
        return self.deployment.name

    def get_absolute_url(self) -> str:
        return reverse("fleet:verification", args=[self.pk])

    @property
    def prediction(self) -> CheckResult:
        return CheckResult.from_json(self.predicted)

    @property
    def state(self) -> str:
        """`passed` or `failed` once the requests are made; else the deployment's state."""
        if self.measured is None:
            return self.deployment.state
        return "failed" if self.shortfalls else "passed"
