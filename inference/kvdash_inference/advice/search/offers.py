"""The cards that a search may use, with what the operator pays for each and how many they have."""

from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, replace

from kvdash_inference.advice.lookup import Lookup
from kvdash_inference.advice.search.demand import Demand, Figure
from kvdash_inference.errors import InputError
from kvdash_inference.hardware.catalogue import GPUS
from kvdash_inference.hardware.device import Device


@dataclass(frozen=True)
class Offer:
    device: Device
    price_per_hour: float | None = None
    owned: int = 0


def list_offers(demand: Demand, lookup: Lookup, known: Iterable[Offer] = ()) -> list[Offer]:
    """The catalogue's cards, overridden by `known`, and then by the demand's prices and counts."""
    offers = {offer.device.name.lower(): offer for offer in (*map(Offer, GPUS), *known)}
    for device, price in _by_device(demand.prices, "prices", lookup, offers).items():
        offers[device] = replace(offers[device], price_per_hour=price)
    for device, count in _by_device(demand.owned, "owned", lookup, offers).items():
        offers[device] = replace(offers[device], owned=count)
    usable = [offer for offer in offers.values() if offer.owned or not demand.only_owned]
    if not usable:
        raise InputError(
            "The search is limited to the cards that you own, but none is listed. Say how many you have of each.",
            field="only_owned",
        )
    return usable


def _by_device(figures: Mapping[str, Figure], field: str, lookup: Lookup, keys: Container[str]) -> dict[str, Figure]:
    resolved: dict[str, Figure] = {}
    for name, figure in figures.items():
        try:
            key = name.lower() if name.lower() in keys else lookup.device(name).name.lower()
        except InputError as error:
            raise InputError(str(error), field=field) from error
        if key not in keys:
            message = f"A search covers GPUs only; leave {name} out of {field}."
            raise InputError(message, field=field)
        if resolved.setdefault(key, figure) != figure:
            raise InputError(f"{field} has two figures for {name}. Keep one.", field=field)
    return resolved
