from django.db import models
from django.urls import reverse
from django.utils import timezone

from kvdash.profiles.models import one_line
from kvdash_inference.advice.diff.options import DiffOptions
from kvdash_inference.advice.diff.server_json import servers_from_json
from kvdash_inference.manifests.server import MAX_NAME_CHARACTERS, DeclaredServer


class StoredManifest(models.Model):
    """The servers that were read from a manifest. Its text may hold secrets, and is not stored."""

    name = models.CharField(max_length=200, unique=True, validators=[one_line])
    options = models.JSONField(default=dict, blank=True)
    stored_by = models.TextField()
    stored_at = models.DateTimeField(default=timezone.now)

    class Meta:
        verbose_name = "manifest"

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse("planning:manifest", args=[self.pk])

    @property
    def diff_options(self) -> DiffOptions:
        return DiffOptions.from_json(self.options)

    def declared_servers(self) -> list[DeclaredServer]:
        return servers_from_json([row.declared for row in self.servers.all()])


class ManifestServer(models.Model):
    """It keeps its row, and so its findings, while the manifest has a server of its name."""

    manifest = models.ForeignKey(StoredManifest, on_delete=models.CASCADE, related_name="servers")
    name = models.CharField(max_length=2 * MAX_NAME_CHARACTERS)
    position = models.PositiveIntegerField()
    declared = models.JSONField()

    class Meta:
        ordering = ["position"]
        constraints = [models.UniqueConstraint(fields=["manifest", "name"], name="one_server_of_a_name")]

    def __str__(self) -> str:
        return f"{self.manifest}/{self.name}"
