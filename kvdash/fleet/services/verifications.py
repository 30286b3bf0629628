"""Verify: a check's promise is put to a real engine, and predicted is recorded beside measured."""

import logging
import secrets
from dataclasses import replace

from django.utils import timezone

from kvdash.accounts.roles import Caller
from kvdash.fleet.cards import find_card
from kvdash.fleet.deployment_request import DeploymentRequest, draft
from kvdash.fleet.devices import CPU
from kvdash.fleet.host_search import HOSTS_A_BATCH
from kvdash.fleet.models import Deployment, Host, Replica, Verification
from kvdash.fleet.promises import Outcome, Promise, shortfalls
from kvdash.fleet.services.changes import end, fleet_change
from kvdash.fleet.services.deployments import launch, stop
from kvdash.planning.models import Check
from kvdash.planning.services.speeds import save_speeds
from kvdash.profiles.lookup import StoredLookup
from kvdash.profiles.models import SpeedMeasurement
from kvdash.profiles.resolve import resolve_model
from kvdash_inference.advice.calibrating import calibrate_check
from kvdash_inference.advice.measurement import Measurement
from kvdash_inference.advice.request import Hardware
from kvdash_inference.capacity.result import CheckResult
from kvdash_inference.engines.kvdash.fit import fit
from kvdash_inference.errors import InputError
from kvdash_inference.hardware.device import Device

logger = logging.getLogger(__name__)


def verify(
    caller: Caller,
    check: Check,
    host: str | int | None = None,
    *,
    random_weights: bool = False,
) -> Verification:
    """On the check's own card; or on a named host, for which the prediction is made again."""
    if not check.asked.sized_engine.is_deployable:
        problem = f"Verify runs kvdash's engine, and this check is for {check.engine}."
        raise InputError(f"{problem} Check for kvdash first.")
    if check.verdict == "refused":
        raise InputError("A refused check promises nothing. Verify one of its remedies.")
    asked, predicted = check.asked, check.answer
    model = resolve_model(asked.model, asked.settings.revision)
    is_empty_folder = model.folder is not None and not any(model.folder.glob("*.safetensors"))
    settings = replace(asked.settings, **asked.parallelism.to_settings())
    request = DeploymentRequest(
        name=f"verify-{check.pk}-{secrets.token_hex(3)}",
        model=asked.model,
        settings=settings.to_json(),
        host=host,
        random_weights=random_weights or model.origin == "config" or is_empty_folder,
    )
    deployment = draft(request)
    card = StoredLookup().hardware(asked.hardware)
    device = _device_for(card, deployment.host)
    if device.name != card.name:
        predicted = fit(model.shape, settings, device)
        if predicted.verdict == "refused":
            raise InputError(f"On the host's {device.name}: {predicted.summary}", field="host")
    deployment.is_verification, deployment.created_by = True, caller.name
    deployment.devices, deployment.card = ([CPU], "") if device.is_cpu else ([], device.name)
    with fleet_change():
        launch(caller, deployment, "verified")
        return Verification.objects.create(
            subject=check,
            deployment=deployment,
            predicted=predicted.to_json(),
            device_name=device.name,
        )


def cancel(caller: Caller, verification: Verification) -> None:
    stop(caller, verification.deployment)


def conclude(replica: Replica, result: CheckResult, outcome: Outcome) -> None:
    verification = _record(replica, result, outcome)
    if verification and outcome.observations and not outcome.errors:
        try:
            _save_speed(verification, result, outcome)
        except InputError as error:
            logger.warning("The speed of %s corrects no prediction. %s", verification, error)


@fleet_change()
def _record(replica: Replica, result: CheckResult, outcome: Outcome) -> Verification | None:
    under_way = Verification.objects.filter(deployment__wanted=True).select_related("deployment")
    verification = under_way.filter(deployment=replica.deployment_id).first()
    if verification is None:
        return None
    trial = vars(outcome) | {"observations": [each.to_json() for each in outcome.observations]}
    verification.measured = result.to_json() | {"trial": trial}
    promised, granted = Promise.of(verification.prediction), Promise.of(result)
    verification.shortfalls = shortfalls(promised, granted, outcome)
    verification.host_name, verification.finished_at = replica.host.name, timezone.now()
    verification.save()
    message = " ".join(verification.shortfalls) or "The promise held."
    end(verification.deployment, Deployment.State.STOPPED, message)
    return verification


def _save_speed(verification: Verification, result: CheckResult, outcome: Outcome) -> None:
    deployment = verification.deployment
    # Random weights send most tokens to the same few experts, which is faster than real routing.
    if verification.subject is None or (deployment.has_random_weights and deployment.model_shape.has_experts):
        return
    asked = verification.subject.asked
    ran = replace(asked, hardware=Hardware(verification.device_name, asked.hardware.count), replicas=1)
    pool = Measurement(result.kv_available_bytes, result.weights_bytes)
    calibrated = calibrate_check(ran, StoredLookup(), outcome.observations, pool)
    save_speeds(calibrated, SpeedMeasurement.Source.VERIFICATION, verification.host_name)


def _device_for(card: Device, host: Host | None) -> Device:
    hosts = [host] if host else Host.objects.reporting().iterator(HOSTS_A_BATCH)
    try:
        return find_card(card.name, hosts)
    except InputError as error:
        if host and host.working_devices:
            return host.working_devices[0].device
        advice = "Name a host to verify these settings on its own devices."
        raise InputError(f"{error} {advice}", field="host") from error
