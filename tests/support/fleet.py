"""Hosts that report as a worker would, and engines that say what a test tells them to. No process is started."""

from datetime import timedelta

from django.utils import timezone

from kvdash.accounts.roles import COMMAND_LINE
from kvdash.fleet.deployment_request import DeploymentRequest
from kvdash.fleet.devices import CPU, HostDevice
from kvdash.fleet.models import Deployment, Host, Replica
from kvdash.fleet.services import deployments, hosts
from kvdash.fleet.services import replicas as observed
from kvdash.fleet.services.scheduler import place_replicas
from kvdash_inference.capacity.settings import parse_settings
from kvdash_inference.engines.kvdash.fit import fit
from kvdash_inference.hardware.catalogue import find_gpu
from kvdash_inference.hardware.device import Device
from kvdash_inference.hardware.units import GIB


def gpus(host_name, *cards, others_gib=0, lost=()):
    return [
        HostDevice(f"GPU-{host_name}-{index}", find_gpu(card), others_gib * GIB, index, 0, lost=index in lost)
        for index, card in enumerate(cards)
    ]


def add_host(name, *cards, offers_cpu=False, memory_gib=256, problem="", folders=None, machine=None, **state):
    """One that has been reporting for an hour. Call it again to report something else."""
    machine = machine or name
    host = hosts.register(name, f"key of {name}", "127.0.0.1", offers_cpu=offers_cpu, machine_id=machine)
    devices = [*gpus(machine, *cards, **state), HostDevice(CPU, Device("cpu", memory_gib * GIB, "cpu"))]
    hosts.store_report(host, hosts.HostReport(devices, problem, folders or {}))
    now = timezone.now()
    # A report from the future does not go silent, however slow the test.
    Host.objects.filter(pk=host.pk).update(
        reporting_since=now - timedelta(hours=1), reported_at=now + timedelta(hours=1)
    )
    return Host.objects.get(pk=host.pk)


def silence(host):
    Host.objects.filter(pk=host.pk).update(reported_at=timezone.now() - timedelta(minutes=1))


def deploy(name="qwen", model="Qwen/Qwen3-8B", *, host=None, devices=None, replicas=1, **settings):
    order = DeploymentRequest(name, model, {"max_model_len": 8192} | settings, host, devices, replicas)
    return deployments.deploy(COMMAND_LINE, order)


def measure(replica):
    deployment = replica.deployment
    return fit(deployment.model_shape, parse_settings(deployment.engine_settings), replica.device)


def start(deployment):
    """Every replica that waits begins to serve."""
    for replica in fresh(deployment).replicas.filter(state="waiting"):
        observed.begin(replica, "key")
        observed.serve(replica, "http://127.0.0.1:1", 1, measure(replica))
    return fresh(deployment)


def change(deployment, **changes):
    deployments.change(COMMAND_LINE, fresh(deployment), **changes)
    return fresh(deployment)


def exit_stopped_engines():
    for replica in Replica.objects.filter(wanted=False):
        observed.release(replica)
    place_replicas()


def fresh(deployment):
    return Deployment.objects.get(pk=deployment.pk)


def places(deployment):
    """The devices of each replica that is wanted."""
    return [replica.device_ids for replica in deployment.replicas.filter(wanted=True).order_by("pk")]
