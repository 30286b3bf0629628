"""The cards that a search may use, with what the operator pays for each and how many they have."""

from collections.abc import Mapping
from dataclasses import dataclass

from kvdash_inference.advice.lookup import Lookup
from kvdash_inference.advice.search.demand import Demand, Figure
from kvdash_inference.errors import InputError
from kvdash_inference.hardware.catalogue import GPUS
from kvdash_inference.hardware.device import Device


@dataclass(frozen=True)
class Offer:
    device: Device
    price_per_hour: float | None
    owned: int


def list_offers(demand: Demand, lookup: Lookup) -> list[Offer]:
    # A stored profile may stand in for a catalogue card of its name, so those go through the look-up too.
    devices = {gpu.name: lookup.device(gpu.name) for gpu in GPUS}
    prices = _by_device_name(demand.prices, "prices", lookup, devices)
    owned = _by_device_name(demand.owned, "owned", lookup, devices)
    offers = [Offer(device, prices.get(name), owned.get(name, 0)) for name, device in devices.items()]
    if not demand.only_owned:
        return offers
    if not any(owned.values()):
        raise InputError("The search is limited to the cards that you own, but none is listed.", field="only_owned")
    return [offer for offer in offers if offer.owned]


def _by_device_name(
    figures: Mapping[str, Figure], field: str, lookup: Lookup, devices: dict[str, Device]
) -> dict[str, Figure]:
    """Also adds to `devices` those that the catalogue lacks."""
    resolved: dict[str, Figure] = {}
    for name, figure in figures.items():
        try:
            device = lookup.device(name)
        except InputError as error:
            raise InputError(str(error), field=field) from error
        if device.is_cpu:
            raise InputError(f"A search covers GPUs only; leave {name} out of {field}.", field=field)
        if resolved.setdefault(device.name, figure) != figure:
            raise InputError(f"{field} has two figures for {device.name}. Keep one.", field=field)
        devices.setdefault(device.name, device)
    return resolved
