"""A diagnosis stores a log's figures and known settings, never its text, which may hold secrets."""

from django.db import transaction

from kvdash.accounts.roles import Caller
from kvdash.accounts.services.activity import record
from kvdash.planning.models import StoredDiagnosis
from kvdash.profiles.lookup import StoredLookup
from kvdash.profiles.models import SavedMeasurement
from kvdash.profiles.services import save_measurement
from kvdash.web.json_body import storable
from kvdash_inference.advice.diagnosis import diagnose
from kvdash_inference.advice.diagnosis.measured import measured_check
from kvdash_inference.logs.startup_log import StartupLog


def store_diagnosis(caller: Caller, report: StartupLog, model: str | None, gpu: str | None) -> StoredDiagnosis:
    result = diagnose(report, StoredLookup(), model=model, gpu=gpu).to_json()
    with transaction.atomic():
        stored = StoredDiagnosis.objects.create(
            **{name: result[name] or "" for name in ("engine", "model", "outcome", "cause")},
            created_by=caller.name,
            report=storable(report.to_json()),
            result=storable(result),
        )
        record(caller, "saved", stored, stored.cause or stored.outcome)
    return stored


def save_to_profile(caller: Caller, stored: StoredDiagnosis, model: str | None, gpu: str | None) -> SavedMeasurement:
    """`model` and `gpu` are needed only where the diagnosis does not name them."""
    model, gpu = model or stored.result["checked_model"], gpu or stored.result["gpu"]
    return save_measurement(caller, *measured_check(StartupLog.from_json(stored.report), StoredLookup(), model, gpu))


@transaction.atomic
def delete_diagnosis(caller: Caller, stored: StoredDiagnosis) -> None:
    record(caller, "deleted", stored)
    stored.delete()
