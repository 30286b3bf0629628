"""`kvdash plan`: the set-ups that serve a context to a number of users, cheapest first."""

import json
import sys
from collections.abc import Sequence
from typing import Any, BinaryIO

import click

from kvdash.cli._plan_report import write_plans
from kvdash.cli._settings import engine_options, settings_options
from kvdash.profiles.hardware import as_device
from kvdash.profiles.importing.inventory import read_inventory
from kvdash_inference.advice.lookup import BatchLookup
from kvdash_inference.advice.search.demand import Demand
from kvdash_inference.advice.search.offers import Offer
from kvdash_inference.advice.search.plan import search, search_engines


@click.command()
@click.argument("model")
@click.option("--context", required=True, metavar="TOKENS", help="Each user's longest request, such as 8192 or 32K.")
@click.option("--users", required=True, metavar="N", help="How many hold that context at the same time.")
@engine_options
@click.option("--price", "prices", multiple=True, metavar="GPU=PRICE", help="Of one card for an hour. Repeat it.")
@click.option("--own", "owned", multiple=True, metavar="GPU=N", help="Cards that you have. Repeat it.")
@click.option(
    "--hardware",
    type=click.File("rb"),
    help="Your cards, with their prices and counts: a CSV file, or the output of nvidia-smi.",
)
@click.option("--only-owned", is_flag=True, help="Use no more cards than you have.")
@click.option("--all", "show_all", is_flag=True, help="List every set-up, not only the best of the cheapest cards.")
@click.option("--json", "as_json", is_flag=True, help="Print every set-up as JSON.")
@settings_options
def command(
    prices: Sequence[str], owned: Sequence[str], hardware: BinaryIO | None, show_all: bool, as_json: bool, **asked: Any
) -> None:
    """List the set-ups that serve MODEL to so many users, cheapest first.

    With no prices, fewer cards come first, then smaller ones. A parallel size or a cache dtype that
    is given is not searched. Exits with 0 if a set-up is found, 1 if none is, 2 on bad input, and 4
    if something that kvdash does not count leaves that unknown.
    """
    demand = Demand.from_json(asked | {"prices": ";".join(prices), "owned": ";".join(owned)})
    known = _read_offers(hardware) if hardware else []
    if as_json:
        plans = [search(demand, BatchLookup(), known)]
        click.echo(json.dumps(plans[0].to_json(), indent=2))
    else:
        plans = search_engines(demand, BatchLookup(), known)
        write_plans(plans, show_all=show_all)
    if not any(plan.setups for plan in plans):
        sys.exit(4 if any(plan.is_unknown for plan in plans) else 1)


def _read_offers(file: BinaryIO) -> list[Offer]:
    cards = (stated.over() for stated in read_inventory(file.read()).by_line.values())
    return [Offer(as_device(card), card.price_per_hour, card.owned) for card in cards]
