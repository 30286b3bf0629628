from typing import Any

from django.db import models
from django.urls import reverse
from django.utils import timezone


class StoredDiagnosis(models.Model):
    """What was read from a log and what it means, never the log. The other columns are for lists."""

    engine = models.CharField(max_length=20, blank=True, db_index=True)
    model = models.TextField(blank=True, db_index=True)
    outcome = models.CharField(max_length=10, db_index=True)
    cause = models.CharField(max_length=50, blank=True, db_index=True)
    created_by = models.TextField(db_index=True)
    created_at = models.DateTimeField(default=timezone.now, db_index=True)
    report = models.JSONField()
    result = models.JSONField()

    class Meta:
        verbose_name = "diagnosis"
        verbose_name_plural = "diagnoses"

    def __str__(self) -> str:
        return self.model or f"Log {self.pk}"

    def get_absolute_url(self) -> str:
        return reverse("planning:diagnosis", args=[self.pk])

    def to_json(self) -> dict[str, Any]:
        stored = {"id": self.pk, "url": self.get_absolute_url(), "created_by": self.created_by}
        return stored | {"created_at": self.created_at} | self.result
