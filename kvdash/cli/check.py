"""`kvdash check`: does this model, at this length, fit these devices?"""

import gc
import json
import sys
from dataclasses import replace
from io import BufferedReader
from pathlib import Path
from typing import Any

import click

from kvdash.cli._check_report import write_report
from kvdash.cli._settings import engine_options, load_options, node_options, settings_options
from kvdash_inference.advice.batch import check_batch
from kvdash_inference.advice.calibrating import CalibratedLookup, calibrate_bench
from kvdash_inference.advice.check import check, check_engines
from kvdash_inference.advice.lookup import BatchLookup
from kvdash_inference.advice.pasted import read_check
from kvdash_inference.advice.request import CHECK_FIELDS, HARDWARE_FIELDS
from kvdash_inference.errors import InputError
from kvdash_inference.parsing.text import read_chunks
from kvdash_inference.speed.bench_results import read_bench_file

EXIT_CODES = {"fits": 0, "refused": 1, "clamped": 3, "unknown": 4}


@click.command()
@click.argument("model", required=False)
@click.option("--gpu", metavar="NAME", help="A card of the catalogue, such as H100-80GB or 'rtx 4090', or cpu.")
@click.option("--gpus", metavar="N", help="How many.  [default: what the parallel sizes need]")
@click.option("--memory-gib", metavar="GIB", help="The card's size, where it is not the catalogue's.")
@node_options
@click.option("--replicas", metavar="N", help="Copies of the server, each on so many cards.  [default: 1]")
@engine_options
@click.option("--command", metavar="LINE", help="A server's command line. MODEL and other flags win over it.")
@click.option("--flags", metavar="WORDS", help="The server's flags that are no settings, such as '--port 9000'.")
@click.option("--speculative-config", metavar="JSON", help="vLLM's form of the three --spec flags.")
@click.option(
    "--batch",
    type=click.File("rb"),
    help='A file with one {"id", "request"} on each line; - for standard input.',
)
@click.option(
    "--bench-result",
    type=click.File("rb"),
    multiple=True,
    help="A result of vllm bench serve on one such server. It corrects the speed, and gives the load if none is.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
@load_options
@settings_options
def command(
    batch: BufferedReader | None,
    bench_result: tuple[BufferedReader, ...],
    as_json: bool,
    settings: dict[str, Any],
    load: dict[str, Any],
    **named: Any,
) -> None:
    """Check whether MODEL fits, and if not, what would. With a load, also how fast it is.

    MODEL is a Hugging Face id, a catalogue name, a model's folder or a config.json.
    Exits with 0 if it fits, 1 if it is refused, 2 on bad input, 3 if it is clamped, and 4 if
    something that kvdash does not count could change the verdict.
    """
    named = {name: value for name, value in (named | {"load": load or None}).items() if value is not None}
    if batch:
        if settings or named or bench_result:
            raise InputError("With --batch each line holds its own model, hardware and settings. Give no others.")
        _run_batch(batch)
        return
    lookup = CalibratedLookup()
    request = read_check(_as_json(named, settings), lookup)
    if runs := [run for file in bench_result for run in read_bench_file(file)]:
        measured, _, lookup.given = calibrate_bench(request, lookup, runs)
        request = replace(request, engine=measured.engine, load=request.load or lookup.given[-1].observed.load)
    results = [check(request, lookup)] if as_json else check_engines(request, lookup)
    if as_json:
        click.echo(json.dumps(results[0].to_json(), indent=2))
    else:
        write_report(request, results, lookup)
    sys.exit(EXIT_CODES[results[0].verdict])


def _as_json(named: dict[str, Any], settings: dict[str, Any]) -> dict[str, Any]:
    if not (named.get("model") or named.get("command")):
        message = "Give MODEL, --command or --batch, as in: kvdash check Qwen/Qwen3-8B --gpu L4"
        raise InputError(message)
    if "gpu" not in named:
        raise InputError("Name the card with --gpu, such as --gpu H100-80GB, --gpu 'rtx 4090' or --gpu cpu.")
    fields = {name: value for name, value in named.items() if name in CHECK_FIELDS}
    hardware = {name: named.get(name) for name in HARDWARE_FIELDS} | {"count": named.get("gpus")}
    if "speculative_config" in named:
        settings = {"speculative_config": named["speculative_config"], **settings}
    return {**fields, "hardware": hardware, "settings": settings}


def _run_batch(batch: BufferedReader) -> None:
    # Standard input has no folder: its name's parent is the working directory.
    lookup = BatchLookup(Path(getattr(batch, "name", "")).parent)
    # A batch makes many small objects and hardly a cycle, so frequent collections only cost time.
    gc.set_threshold(50_000)
    for answer in check_batch(read_chunks(batch), lookup):
        sys.stdout.write(json.dumps(answer) + "\n")
