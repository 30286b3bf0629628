"""Measurements from logs, kept with a hardware profile."""

from django.db import transaction

from kvdash.accounts.roles import Caller
from kvdash.accounts.services.activity import record
from kvdash.profiles.hardware import read_hardware
from kvdash.profiles.lookup import StoredLookup, setup_key
from kvdash.profiles.models import SavedMeasurement
from kvdash.profiles.services import save_hardware
from kvdash_inference.advice.measurement import Measurement
from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.hardware.units import format_bytes


def save_measurement(caller: Caller, request: CheckRequest, measurement: Measurement) -> SavedMeasurement:
    """Replaces an earlier one of the same set-up. A card of the catalogue gets a profile if it has none."""
    key = setup_key(request)
    with transaction.atomic():
        profile = StoredLookup().profiles.get(request.hardware.gpu.lower())
        saved, _ = SavedMeasurement.objects.update_or_create(
            profile=profile or save_hardware(caller, read_hardware({"gpu": request.hardware.gpu})),
            setup_key=key,
            defaults={
                "request": request.to_json(),
                "kv_available_bytes": measurement.kv_available_bytes,
                "weights_bytes": measurement.weights_bytes,
                "device_total_bytes": measurement.device_total_bytes,
            },
        )
        record(caller, "saved", saved, f"{format_bytes(saved.kv_available_bytes)} of cache")
    return saved


@transaction.atomic
def delete_measurement(caller: Caller, saved: SavedMeasurement) -> None:
    record(caller, "deleted", saved)
    saved.delete()
