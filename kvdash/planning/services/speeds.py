"""Measurements of speed are stored here, whatever their source. `StoredLookup` finds them again."""

from collections.abc import Sequence
from dataclasses import replace

from django.db import transaction

from kvdash.accounts.roles import Caller
from kvdash.accounts.services.activity import record
from kvdash.profiles.lookup import StoredLookup, speed_key
from kvdash.profiles.models import SpeedMeasurement
from kvdash_inference.advice.calibrating import CalibratedCheck, calibrate_bench
from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.errors import InputError
from kvdash_inference.speed.bench_results import MAX_RUNS, BenchRun


def save_speeds(calibrated: CalibratedCheck, source: SpeedMeasurement.Source, origin: str) -> list[SpeedMeasurement]:
    """One replaces that of the same load. Each source keeps its newest `MAX_RUNS` of a set-up."""
    request, result, calibrations = calibrated
    if not isinstance(request.model, str):
        raise InputError("A measurement needs a model with a name. Add the config.json under Models.", field="model")
    card = StoredLookup().hardware(request.hardware).name
    setup = {"gpu": card, "gpu_count": request.hardware.count, "setup_key": speed_key(request, result)}
    by_load = {calibration.observed.load: calibration for calibration in calibrations}
    rows = [
        SpeedMeasurement(
            **setup,
            model=request.model,
            request=replace(request, load=load).to_json(),
            calibration=calibration.to_json(),
            source=source,
            origin=origin,
        )
        for load, calibration in by_load.items()
    ]
    with transaction.atomic():
        stored = SpeedMeasurement.objects.filter(**setup)
        repeated = [each.pk for each in stored if each.observed.load in by_load]
        stored.filter(pk__in=repeated).delete()
        SpeedMeasurement.objects.bulk_create(rows)
        oldest = stored.filter(source=source).order_by("-id").values_list("pk", flat=True)[MAX_RUNS:]
        stored.filter(pk__in=list(oldest)).delete()
    return rows


def save_bench_runs(caller: Caller, request: CheckRequest, runs: Sequence[BenchRun]) -> list[SpeedMeasurement]:
    saved = save_speeds(calibrate_bench(request, StoredLookup(), runs), SpeedMeasurement.Source.BENCHMARK, caller.name)
    record(caller, "saved", saved[-1], f"{len(saved)} run{'s' * (len(saved) > 1)}")
    return saved


@transaction.atomic
def delete_speed(caller: Caller, measurement: SpeedMeasurement) -> None:
    record(caller, "deleted", measurement)
    measurement.delete()
