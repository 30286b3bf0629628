"""A fleet to audit, with no process behind it."""

from dataclasses import fields

from django.utils import timezone

from kvdash.accounts.roles import COMMAND_LINE
from kvdash.audits.declared.definition import Definition
from kvdash.audits.models import Finding
from kvdash.audits.services import audits, runs
from kvdash.fleet.devices import CPU, HostDevice
from kvdash.fleet.models import Host, Replica
from kvdash.fleet.services import deployments, hosts, replicas
from kvdash_inference.capacity.budget import Measured
from kvdash_inference.capacity.settings import parse_settings
from kvdash_inference.engines.kvdash.fit import fit
from kvdash_inference.hardware.catalogue import find_gpu
from kvdash_inference.hardware.device import Device
from kvdash_inference.hardware.units import GIB, TIB
from kvdash_inference.scheduling.occupancy import Occupancy

QWEN = "Qwen/Qwen3-8B"
TOO_LONG = {"name": "long", "model": QWEN, "gpu": "L4", "max_model_len": 40960}


def report(others_gib=0):
    """Of the host gpu-1, which has one L4."""
    host = Host.objects.first() or hosts.register("gpu-1", "key", "127.0.0.1", offers_cpu=False)
    devices = [HostDevice("GPU-0", find_gpu("L4"), int(others_gib * GIB), 0), HostDevice(CPU, Device(CPU, TIB, "cpu"))]
    hosts.store_report(host, hosts.HostReport(devices, "", {}))


def serving(model=QWEN, overhead_gib=None, **settings):
    """The deployment chat on gpu-1, as after a start that measured what the estimate says, or more overhead."""
    report()
    settings = {"max_model_len": 16384} | settings
    deployment = deployments.deploy(
        COMMAND_LINE, deployments.DeploymentRequest("chat", model, settings, random_weights=model != QWEN)
    )
    replica = Replica.objects.get()
    arguments = deployment.model_shape, parse_settings(settings), replica.device, 1
    memory = fit(*arguments).memory
    overhead_bytes = int(overhead_gib * GIB) if overhead_gib else memory.overhead_bytes
    sizes = {"weights_bytes": memory.weights_bytes, "activation_bytes": memory.activation_bytes}
    replicas.begin(replica, "key")
    replicas.serve(replica, "", 1, fit(*arguments, [Measured(**sizes, overhead_bytes=overhead_bytes)]))
    occupy(0.1)
    return deployment


def occupy(usage, **figures):
    empty = {field.name: 0 for field in fields(Occupancy)}
    Replica.objects.update(occupancy=empty | {"total_blocks": 100, "active_blocks": round(usage * 100), **figures})
    # However slow the test is, the host does not go silent.
    Host.objects.update(reported_at=timezone.now() + timezone.timedelta(hours=1))


def make_audit(audit=None, **given):
    return audits.save_audit(COMMAND_LINE, Definition.from_json({"name": "nightly"} | given), audit)


def run(audit):
    started = runs.run_now(COMMAND_LINE, audit)
    runs.perform(started.pk, timezone.now())
    started.refresh_from_db()
    return started


def unresolved():
    return {finding.kind: finding for finding in Finding.objects.unresolved()}
