from functools import cached_property

from django.core.validators import RegexValidator
from django.db import models
from django.db.models.functions import Lower
from django.urls import reverse
from django.utils import timezone

from kvdash.profiles.hardware import HardwareFields, as_device
from kvdash_inference.advice.measurement import Measurement
from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.capacity.settings import parse_settings
from kvdash_inference.hardware.device import Device
from kvdash_inference.speed.calibration import Observation, SpeedCalibration

one_line = RegexValidator(r"[\x00-\x1f\x7f]", "Use one line of ordinary text.", inverse_match=True)


def _unique_name(kind: str) -> models.UniqueConstraint:
    message = f"A {kind} profile has this name already. Choose another."
    return models.UniqueConstraint(Lower("name"), name=f"unique_{kind}_profile_name", violation_error_message=message)


class HardwareProfile(models.Model):
    """A card that the operator owns or prices. It stands in for a catalogue card of its name."""

    name = models.CharField(max_length=100, validators=[one_line])
    gpu = models.CharField(max_length=100, blank=True, help_text="The catalogue's card, if it is one.")
    total_bytes = models.BigIntegerField(help_text="As nvidia-smi reports it.")
    memory_bytes = models.BigIntegerField(help_text="As CUDA reports it: what a check counts on.")
    capability = models.CharField(max_length=7, blank=True)
    bandwidth_gb_s = models.FloatField(null=True, blank=True)
    tflops = models.FloatField(null=True, blank=True)
    price_per_hour = models.FloatField(null=True, blank=True)
    owned = models.PositiveIntegerField(default=0)

    class Meta:
        constraints = [_unique_name("hardware")]

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse("profiles:edit-hardware", args=[self.pk])

    @property
    def fields(self) -> HardwareFields:
        return HardwareFields(**{name: getattr(self, name) for name in HardwareFields.__dataclass_fields__})

    @property
    def device(self) -> Device:
        return as_device(self.fields)


class SavedMeasurement(models.Model):
    """What a real start had on a profile's cards, for each of them."""

    profile = models.ForeignKey(HardwareProfile, on_delete=models.CASCADE, related_name="measurements")
    setup_key = models.CharField(max_length=64, help_text="Checks with this key use it.")
    request = models.JSONField(help_text="The check that the start answered.")
    kv_available_bytes = models.BigIntegerField()
    weights_bytes = models.BigIntegerField(null=True, blank=True)
    device_total_bytes = models.BigIntegerField(null=True, blank=True)
    saved_at = models.DateTimeField(auto_now=True)

    class Meta:
        verbose_name = "measurement"
        constraints = [models.UniqueConstraint("profile", "setup_key", name="one_measurement_a_setup")]

    def __str__(self) -> str:
        return f"{self.request['model']} on {self.profile}"

    @property
    def measurement(self) -> Measurement:
        settings = parse_settings(self.request["settings"])
        return Measurement(self.kv_available_bytes, self.weights_bytes, self.device_total_bytes, settings)


class SpeedMeasurement(models.Model):
    """What one load saw on a real server, and what that says of its steps."""

    class Source(models.TextChoices):
        BENCHMARK = "benchmark"
        VERIFICATION = "verification"
        WATCHED_SERVER = "watched server"

    model = models.TextField()
    gpu = models.TextField(help_text="The card or hardware profile.")
    gpu_count = models.PositiveIntegerField()
    setup_key = models.CharField(max_length=64, db_index=True, help_text="Checks with this key on that card use it.")
    request = models.JSONField(help_text="The check of what was measured, with its load.")
    calibration = models.JSONField()
    source = models.CharField(max_length=20, choices=Source)
    origin = models.TextField(help_text="Who added it, or the host or server that it came from.")
    saved_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return f"{self.model} on {self.gpu_count} × {self.gpu}"

    @cached_property
    def asked(self) -> CheckRequest:
        return CheckRequest.from_json(self.request)

    @cached_property
    def observed(self) -> Observation:
        return SpeedCalibration.from_json(self.calibration).observed


class ModelProfile(models.Model):
    """A model's shape as it was when added, so that its checks need no network and do not drift."""

    name = models.CharField(max_length=200, validators=[one_line], db_index=True)
    origin = models.CharField(max_length=10, help_text="hub, catalogue, folder or config.")
    source = models.TextField(blank=True, help_text="The Hub id or the folder.")
    revision = models.CharField(max_length=200, blank=True)
    family = models.CharField(max_length=100)
    parameters = models.BigIntegerField()
    max_model_len = models.BigIntegerField()
    created_at = models.DateTimeField(default=timezone.now)
    shape = models.JSONField()
    config = models.JSONField(null=True, blank=True)

    class Meta:
        constraints = [_unique_name("model")]

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse("profiles:model", args=[self.pk])


class HubToken(models.Model):
    """At most one row. No page or endpoint shows `secret`."""

    secret = models.CharField(max_length=500)
    created_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return "Hugging Face"
