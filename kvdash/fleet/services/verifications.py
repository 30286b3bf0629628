"""Verify: a check's promise is put to a real engine, and predicted is recorded beside measured."""

import secrets
from dataclasses import asdict, replace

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
from kvdash.profiles.lookup import StoredLookup
from kvdash.profiles.resolve import resolve_model
from kvdash_inference.capacity.result import CheckResult
from kvdash_inference.engines.kvdash.fit import fit
from kvdash_inference.errors import InputError
from kvdash_inference.hardware.device import Device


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


@fleet_change()
def conclude(replica: Replica, result: CheckResult, outcome: Outcome) -> None:
    under_way = Verification.objects.filter(deployment__wanted=True).select_related("deployment")
    verification = under_way.filter(deployment=replica.deployment_id).first()
    if verification is None:
        return
    verification.measured = result.to_json() | {"trial": asdict(outcome)}
    promised, granted = Promise.of(verification.prediction), Promise.of(result)
    verification.shortfalls = shortfalls(promised, granted, outcome)
    verification.host_name, verification.finished_at = replica.host.name, timezone.now()
    verification.save()
    message = " ".join(verification.shortfalls) or "The promise held."
    end(verification.deployment, Deployment.State.STOPPED, message)


def _device_for(card: Device, host: Host | None) -> Device:
    hosts = [host] if host else Host.objects.reporting().iterator(HOSTS_A_BATCH)
    try:
        return find_card(card.name, hosts)
    except InputError as error:
        if host and host.working_devices:
            return host.working_devices[0].device
        advice = "Name a host to verify these settings on its own devices."
        raise InputError(f"{error} {advice}", field="host") from error
