from typing import Any

from django.db import models
from django.urls import reverse
from django.utils import timezone
from django.utils.functional import cached_property

from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.capacity.result import CheckResult

LISTED = (
    *("name", "verdict", "engine", "gpu", "created_by"),
    *("gpu_count", "asked_max_model_len", "max_model_len", "created_at"),
)


class Check(models.Model):
    """A check as it was asked and answered. The columns beside the two documents are copies, for lists."""

    class Source(models.TextChoices):
        PAGE = "page"
        API = "api"
        DEPLOYMENT = "deployment"
        VERIFICATION = "verification"
        AUDIT = "audit"

    name = models.TextField(help_text="What was checked: a deployment, or else the model.")
    source = models.CharField(max_length=20, choices=Source)
    gpu = models.TextField()
    gpu_count = models.PositiveIntegerField()
    engine = models.CharField(max_length=20)
    verdict = models.CharField(max_length=10)
    asked_max_model_len = models.PositiveBigIntegerField()
    max_model_len = models.PositiveBigIntegerField(null=True, blank=True)
    created_by = models.TextField()
    created_at = models.DateTimeField(default=timezone.now)
    request = models.JSONField()
    result = models.JSONField()

    class Meta:
        # Each order's index holds every column that the list searches, so a search reads no large row that it skips.
        indexes = [
            models.Index(fields=list(dict.fromkeys([column, "id", *LISTED])), name=f"checks_by_{column}")
            for column in LISTED
        ]

    def __str__(self) -> str:
        return f"{self.name} on {self.gpu_count} × {self.gpu}"

    def get_absolute_url(self) -> str:
        return reverse("planning:stored-check", args=[self.pk])

    @property
    def is_saved_by_hand(self) -> bool:
        """Any other is the record of a deployment or the like, and stays as it is."""
        return self.source in (self.Source.PAGE, self.Source.API)

    @cached_property
    def asked(self) -> CheckRequest:
        return CheckRequest.from_json(self.request)

    @cached_property
    def answer(self) -> CheckResult:
        return CheckResult.from_json(self.result)

    def to_json(self) -> dict[str, Any]:
        names = ("id", "name", "source", "created_by", "created_at", "request")
        return {name: getattr(self, name) for name in names} | self.answer.to_json()

    def to_frame(self) -> dict[str, Any]:
        names = ("id", "name", "source", "engine", "verdict", "asked_max_model_len", "max_model_len", "created_at")
        return {"type": "check", "summary": self.result["summary"]} | {name: getattr(self, name) for name in names}


class StoredWarning(models.Model):
    """What an operator must not miss, such as a clamp. It outlives the check that raised it."""

    name = models.TextField(db_index=True, help_text="What it is about: a deployment, or else the model.")
    code = models.CharField(max_length=50, db_index=True)
    message = models.TextField()
    raised_by = models.ForeignKey(Check, null=True, blank=True, on_delete=models.SET_NULL, related_name="+")
    created_at = models.DateTimeField(default=timezone.now, db_index=True)

    class Meta:
        verbose_name = "warning"

    def __str__(self) -> str:
        return f"{self.name}: {self.message}"

    def to_json(self) -> dict[str, Any]:
        names = ("id", "name", "code", "message", "created_at")
        return {name: getattr(self, name) for name in names} | {"check_id": self.raised_by_id}
