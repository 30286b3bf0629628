"""The hosts' device that a check's card stands for."""

from collections.abc import Iterable
from contextlib import suppress

from kvdash.fleet.host_search import HOSTS_A_BATCH
from kvdash.fleet.models import Host
from kvdash.profiles.models import HardwareProfile
from kvdash_inference.errors import InputError
from kvdash_inference.hardware.catalogue import find_gpu
from kvdash_inference.hardware.device import Device


def find_card(name: str, hosts: Iterable[Host] | None = None) -> Device:
    """`name` is a hardware profile's, any spelling of a catalogue card, or as a host reports it."""
    names = _names_of(name)
    offered: set[str] = set()
    for host in hosts or Host.objects.iterator(HOSTS_A_BATCH):
        for each in host.offered_devices:
            if each.device.name.lower() in names:
                return each.device
            offered.add(each.device.name)
    others = ", ".join(sorted(offered)) or "nothing"
    raise InputError(f"No host offers {name:.100}; they offer {others}.", field="gpu")


def _names_of(name: str) -> set[str]:
    profile = HardwareProfile.objects.filter(name__iexact=name).first()
    names = {name.lower()}
    with suppress(InputError):
        names.add(find_gpu(profile.gpu if profile else name).name.lower())
    return names
