"""`kvdash plan`: the set-ups that serve a load, or a number of users, cheapest first."""

import json
import sys
from typing import Any, BinaryIO

import click

from kvdash.cli._plan_report import write_plans
from kvdash.cli._settings import engine_options, load_options, node_options, settings_options
from kvdash.profiles.hardware import as_device
from kvdash.profiles.importing.inventory import read_inventory
from kvdash_inference.advice.lookup import BatchLookup
from kvdash_inference.advice.search.demand import Demand
from kvdash_inference.advice.search.offers import Offer
from kvdash_inference.advice.search.plan import search, search_engines
from kvdash_inference.advice.search.traffic import SearchTraffic
from kvdash_inference.parsing.text import read_chunks


@click.command()
@click.argument("model")
@load_options
@click.option("--trace", type=click.File("rb"), help="A trace of requests, as for kvdash replay, in place of a load.")
@click.option("--ttft-ms", metavar="MS", help="The longest wait for a first token.")
@click.option("--tpot-ms", metavar="MS", help="The longest time for each further token.")
@click.option("--percentile", metavar="50|90|99|mean", help="Of the requests, for both limits.  [default: 90]")
@click.option("--users", metavar="N", help="In place of a load: how many hold a whole context at the same time.")
@click.option(
    "--context", metavar="TOKENS", help="The longest request, such as 8192 or 32K.  [default: the load's longest]"
)
@engine_options
@click.option("--price", "prices", multiple=True, metavar="GPU=PRICE", help="Of one card for an hour. Repeat it.")
@click.option("--own", "owned", multiple=True, metavar="GPU=N", help="Cards that you have. Repeat it.")
@click.option(
    "--hardware",
    type=click.File("rb"),
    help="Your cards, with their prices and counts: a CSV file, or the output of nvidia-smi.",
)
@click.option("--only-owned", is_flag=True, help="Use no more cards than you have.")
@node_options
@click.option("--all", "show_all", is_flag=True, help="List every set-up, not only the best of the cheapest cards.")
@click.option("--json", "as_json", is_flag=True, help="Print every set-up as JSON.")
@settings_options
def command(hardware: BinaryIO | None, trace: BinaryIO | None, show_all: bool, as_json: bool, **asked: Any) -> None:
    """List the set-ups that serve MODEL, cheapest first: under a load, or to so many users.

    \b
      kvdash plan MODEL --input-len 1024 --output-len 256 --request-rate 30 --ttft-ms 500 --tpot-ms 50
      kvdash plan MODEL --context 8K --users 200

    With no prices, fewer cards come first, then smaller ones. A setting that is given is not
    searched. Exits with 0 if a set-up is found, 1 if none is, 2 on bad input, and 4 if something
    that kvdash does not count leaves that unknown.
    """
    by_card = {name: ";".join(asked[name]) for name in ("prices", "owned")}
    traffic = _read_traffic(trace) if trace else None
    demand = Demand.from_json(asked | by_card | {"load": asked["load"] or None}, traffic)
    known = _read_offers(hardware) if hardware else []
    if as_json:
        plans = [search(demand, BatchLookup(), known)]
        click.echo(json.dumps(plans[0].to_json(), indent=2))
    else:
        plans = search_engines(demand, BatchLookup(), known)
        write_plans(plans, show_all=show_all)
    if not any(plan.setups for plan in plans):
        sys.exit(4 if any(plan.is_unknown for plan in plans) else 1)


def _read_traffic(file: BinaryIO) -> SearchTraffic:
    # Only a trace needs numpy, which takes long to load.
    from kvdash_inference.replay.reading import read_trace
    from kvdash_inference.replay.traffic import TracedTraffic

    return TracedTraffic.of(read_trace(read_chunks(file)))


def _read_offers(file: BinaryIO) -> list[Offer]:
    cards = (stated.over() for stated in read_inventory(file.read()).by_line.values())
    return [Offer(as_device(card), card.price_per_hour, card.owned) for card in cards]
