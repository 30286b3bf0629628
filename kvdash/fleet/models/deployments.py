from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from typing import Any

from django.core.validators import RegexValidator
from django.db import models
from django.urls import reverse
from django.utils import timezone

from kvdash.accounts.changed_fields import describe_edit
from kvdash.fleet.models.hosts import Host
from kvdash.fleet.models.replicas import Replica
from kvdash.planning.models import Check
from kvdash_inference.advice.request import CheckRequest, Hardware
from kvdash_inference.capacity.result import CheckResult
from kvdash_inference.capacity.settings import parse_settings
from kvdash_inference.capacity.shape import ModelShape
from kvdash_inference.capacity.shape_json import shape_from_json
from kvdash_inference.engines.registry import OWN_ENGINE
from kvdash_inference.hardware.device import Device

NAME_RULE = "Start with a letter or a digit, and go on with those, spaces and . _ - / : @ +"

MODEL_FIELDS = ("model", "repository", "revision", "folder", "config", "shape")
DEVICE_FIELDS = ("host_id", "devices", "card", "device_count")
ENGINE_FIELDS = (*MODEL_FIELDS, *DEVICE_FIELDS, "settings", "record_trace")
"""A change of any of these takes new engines."""
SPEC_FIELDS = (*ENGINE_FIELDS, "replica_count", "share_prefix_cache")


class DeploymentQuerySet(models.QuerySet["Deployment"]):
    def served(self) -> "DeploymentQuerySet":
        """Those that people made, as against the short-lived ones of verifications."""
        return self.filter(is_verification=False)

    def wanted_folders(self) -> set[str]:
        """Those that a rollback would need, too."""
        pairs = self.filter(wanted=True).values_list("folder", "previous_spec__folder").distinct()
        return {str(folder) for pair in pairs for folder in pair if folder}

    def with_replicas(self) -> "DeploymentQuerySet":
        replicas = models.Prefetch("replicas", Replica.objects.with_host())
        return self.defer("shape", "config").prefetch_related(replicas)

    def with_clamp(self) -> "DeploymentQuerySet":
        """`clamped_from` is the length that it asked for and did not get, or None.

        `auto` asks for none.
        """
        is_auto = models.Q(settings__has_key="max_model_len", settings__max_model_len="auto")
        is_clamped = models.Q(last_check__verdict="clamped", max_model_len__isnull=False) & ~is_auto
        asked = models.When(is_clamped, then="last_check__asked_max_model_len")
        return self.annotate(clamped_from=models.Case(asked))

    def listed(self) -> "DeploymentQuerySet":
        """With just enough of their replicas to tell where they run, and whether that is stale."""
        brief = Replica.objects.select_related("host").only(
            "deployment",
            "wanted",
            "state",
            "host__name",
            "host__reported_at",
        )
        light = self.defer("shape", "config", "placement", "log_tail", "previous_spec")
        return light.prefetch_related(models.Prefetch("replicas", brief))


class Deployment(models.Model):
    class State(models.TextChoices):
        STARTING = "starting"
        RUNNING = "running"
        REFUSED = "refused"
        FAILED = "failed"
        STOPPED = "stopped"

    # What was asked for
    name = models.CharField(
        max_length=100,
        validators=[RegexValidator(r"\A[^\W_][\w ./:@+-]*\Z", NAME_RULE)],
    )
    model = models.TextField()
    settings = models.JSONField(default=dict, blank=True)
    host = models.ForeignKey(
        Host,
        null=True,
        blank=True,
        on_delete=models.SET_NULL,
        related_name="+",
    )
    devices = models.JSONField(default=list, blank=True)
    card = models.TextField(blank=True)
    """The only model of GPU that will do."""
    device_count = models.PositiveIntegerField(default=1)
    replica_count = models.PositiveIntegerField(default=1)
    share_prefix_cache = models.BooleanField(default=False)
    record_trace = models.BooleanField(default=False)
    is_verification = models.BooleanField(default=False)
    wanted = models.BooleanField(default=True)
    """False once it is stopped, refused or beyond mending.

    It then holds neither its name nor any device.
    """
    created_by = models.TextField()
    created_at = models.DateTimeField(default=timezone.now)

    # The model as it was resolved then: exactly one of `repository`, `folder` and `config` is set
    repository = models.TextField(blank=True)
    revision = models.TextField(blank=True)
    folder = models.TextField(blank=True)
    config = models.JSONField(null=True, blank=True)
    shape = models.JSONField()

    # A change that is under way; see `services.rollouts`
    generation = models.PositiveIntegerField(default=0)
    """Stands for the spec. Replicas of another generation are replaced."""
    previous_spec = models.JSONField(null=True, blank=True)
    """What last served, until the change serves."""
    reserved_claims = models.JSONField(null=True, blank=True)
    """Each earlier replica's host id and claims, until the change or its rollback serves."""
    change_error = models.TextField(blank=True)

    # What became of it
    state = models.CharField(max_length=10, choices=State, default=State.STARTING, db_index=True)
    message = models.TextField(blank=True)
    log_tail = models.TextField(blank=True)
    placement = models.JSONField(default=list, blank=True)
    """While a replica has no place: why each host cannot take it."""
    device_kind = models.CharField(max_length=4, blank=True)
    """Fixed by the first placement, so that what ran on a GPU never moves to a CPU."""
    last_check = models.ForeignKey(
        Check,
        null=True,
        blank=True,
        on_delete=models.SET_NULL,
        related_name="+",
    )
    max_model_len = models.PositiveBigIntegerField(null=True, blank=True)
    started_at = models.DateTimeField(null=True, blank=True)

    objects = DeploymentQuerySet.as_manager()

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["name"],
                condition=models.Q(wanted=True),
                name="one_wanted_of_a_name",
            ),
        ]

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        if self.is_verification:
            return self.verification.get_absolute_url()
        return reverse("fleet:deployment", args=[self.pk])

    @property
    def model_shape(self) -> ModelShape:
        return shape_from_json(self.shape)

    @property
    def spec(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in SPEC_FIELDS}

    def take(self, fields: Mapping[str, Any]) -> None:
        for name, value in fields.items():
            setattr(self, name, value)

    @property
    def is_changing(self) -> bool:
        return self.reserved_claims is not None

    @property
    def pending_change(self) -> str:
        if not self.previous_spec:
            return ""
        before = copy(self)
        before.take(self.previous_spec)
        return describe_edit(before, self)

    @property
    def fewest_replicas(self) -> int:
        """A change must leave it as many as it had, unless it asks for fewer."""
        return max(1, min(self.replica_count, len(self.reserved_claims or ())))

    @property
    def has_random_weights(self) -> bool:
        return not (self.repository or self.folder)

    @property
    def is_stale(self) -> bool:
        """It ran when last heard of, but only on hosts that have gone silent."""
        running = [replica for replica in self.replicas.all() if replica.is_serving]
        return bool(running) and all(replica.is_stale for replica in running)

    @property
    def shown_state(self) -> str:
        return "stale" if self.is_stale else self.state

    @property
    def engine_settings(self) -> dict[str, Any]:
        """With the parallel sizes that a count of devices stands for."""
        parallelism = parse_settings(self.settings).parallelism(self.device_count)
        return self.settings | parallelism.to_settings()

    @property
    def answer(self) -> CheckResult | None:
        """Its last check, which is of one replica, counted for all that have a place."""
        placed = sum(replica.wanted for replica in self.replicas.all())
        replicas = min(placed, self.replica_count) or 1
        return replace(self.last_check.answer, replicas=replicas) if self.last_check else None

    def check_request(self, device: Device) -> CheckRequest:
        """The check of this deployment on a kind of device."""
        settings = parse_settings(self.settings)
        if self.repository:
            settings = replace(settings, revision=self.revision or None)
        model = self.repository or self.folder or self.config or {}
        hardware = Hardware(device.name, self.device_count)
        return CheckRequest(model, hardware, settings, engine=OWN_ENGINE.name)

    def to_frame(self) -> dict[str, Any]:
        names = ("id", "name", "model", "state", "message", "max_model_len", "is_changing")
        return {name: getattr(self, name) for name in names}
