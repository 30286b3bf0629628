"""The cards that a search may use, with what the operator pays for each and how many they have."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from kvdash_inference.advice.lookup import Lookup
from kvdash_inference.advice.search.demand import Demand, Figure
from kvdash_inference.errors import InputError
from kvdash_inference.hardware.catalogue import COMMON_GPUS
from kvdash_inference.hardware.device import Device


@dataclass(frozen=True)
class Offer:
    device: Device
    price_per_hour: float | None = None
    owned: int = 0

    @property
    def is_operators(self) -> bool:
        """Whether the operator owns it, or has a price for it."""
        return bool(self.owned) or self.price_per_hour is not None

    @property
    def has_known_speed(self) -> bool:
        return bool(self.device.bandwidth_gb_s and self.device.tflops)

    def cost_per_hour(self, cards: int) -> float | None:
        return None if self.price_per_hour is None else round(self.price_per_hour * cards, 6)


def list_offers(demand: Demand, lookup: Lookup, known: Iterable[Offer] = ()) -> list[Offer]:
    """The common cards and `known`, and then those for which the demand has a price or a count."""
    offers = {offer.device.name.lower(): offer for offer in (*map(Offer, COMMON_GPUS), *known)}
    for offer, price in _named_offers(demand.prices, "prices", lookup, offers):
        offers[offer.device.name.lower()] = replace(offer, price_per_hour=price)
    for offer, count in _named_offers(demand.owned, "owned", lookup, offers):
        offers[offer.device.name.lower()] = replace(offer, owned=count)
    usable = [offer for offer in offers.values() if offer.owned or not demand.only_owned]
    if not usable:
        raise InputError(
            "The search is limited to the cards that you own, but none is listed. Say how many you have of each.",
            field="only_owned",
        )
    node = demand.gpus_per_node, demand.linked_gpus
    return [replace(offer, device=offer.device.in_node(*node)) for offer in usable]


def _named_offers(
    figures: Mapping[str, Figure], field: str, lookup: Lookup, offers: Mapping[str, Offer]
) -> Iterator[tuple[Offer, Figure]]:
    resolved: dict[str, Figure] = {}
    for name, figure in figures.items():
        try:
            offer = offers.get(name.lower()) or Offer(lookup.device(name))
        except InputError as error:
            raise InputError(str(error), field=field) from error
        if offer.device.is_cpu:
            message = f"A search covers GPUs only; leave {name} out of {field}."
            raise InputError(message, field=field)
        key = offer.device.name.lower()
        if resolved.setdefault(key, figure) != figure:
            raise InputError(f"{field} has two figures for {name}. Keep one.", field=field)
        yield offers.get(key, offer), figure
