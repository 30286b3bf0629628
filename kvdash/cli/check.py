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
from kvdash.cli._settings import settings_options
from kvdash_inference.advice.batch import check_batch
from kvdash_inference.advice.check import check, check_engines
from kvdash_inference.advice.lookup import BatchLookup
from kvdash_inference.advice.pasted import with_known_model
from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.capacity.result import Notice
from kvdash_inference.commands import Command, read_command
from kvdash_inference.errors import InputError
from kvdash_inference.parsing.text import read_chunks

EXIT_CODES = {"fits": 0, "refused": 1, "clamped": 3}


@click.command()
@click.argument("model", required=False)
@click.option("--gpu", metavar="NAME", help="A card of the catalogue, such as H100-80GB or 'rtx 4090', or cpu.")
@click.option("--gpus", metavar="N", help="How many.  [default: what the parallel sizes need]")
@click.option("--memory-gib", metavar="GIB", help="The card's size, where it is not the catalogue's.")
@click.option("--engine", metavar="kvdash|vllm", help="[default: both side by side; kvdash with --json]")
@click.option("--engine-version", metavar="V", help="vLLM's version.  [default: the newest known]")
@click.option("--command", "pasted", metavar="LINE", help="A 'vllm serve ...' line. MODEL and other flags win over it.")
@click.option(
    "--batch",
    type=click.File("rb"),
    help='A file with one {"id", "request"} on each line; - for standard input.',
)
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
@settings_options
def command(
    batch: BufferedReader | None, pasted: str | None, as_json: bool, settings: dict[str, Any], **named: Any
) -> None:
    """Check whether MODEL fits, and if not, what would.

    MODEL is a Hugging Face id, a catalogue name, a model's folder or a config.json.
    Exits with 0 if it fits, 1 if it is refused, 2 on bad input and 3 if it is clamped.
    """
    named = {name: value for name, value in named.items() if value is not None}
    if batch:
        if pasted or settings or named:
            raise InputError("With --batch each line holds its own model, hardware and settings. Give no others.")
        _run_batch(batch)
        return
    line = None if pasted is None else read_command(pasted)
    lookup = BatchLookup()
    if line and "model" not in named:
        line = with_known_model(line, lookup)
    request = _read_request(line, named, settings)
    results = [check(request, lookup)] if as_json else check_engines(request, lookup)
    notices: tuple[Notice, ...] = line.warnings if line else ()
    results = [replace(result, warnings=result.warnings + notices) for result in results]
    if as_json:
        click.echo(json.dumps(results[0].to_json(), indent=2))
    else:
        write_report(request, results, lookup, line.other_flags if line else ())
    sys.exit(EXIT_CODES[results[0].verdict])


def _read_request(line: Command | None, named: dict[str, str], settings: dict[str, Any]) -> CheckRequest:
    """MODEL and flags win over the pasted line, so that a change can be tried without editing it."""
    if line is None and "model" not in named:
        raise InputError("Give MODEL, --command or --batch, as in: kvdash check Qwen/Qwen3-8B --gpu L4")
    if "gpu" not in named:
        raise InputError("Name the card with --gpu, such as --gpu H100-80GB, --gpu 'rtx 4090' or --gpu cpu.")
    fields: dict[str, Any] = {}
    if line:
        fields = {"model": line.model, "engine": "vllm", "engine_version": line.engine_version}
        # vLLM uses one device unless its line says otherwise, however many there are.
        settings = {"tensor_parallel_size": 1, **line.settings, **settings}
    fields |= {name: named[name] for name in ("model", "engine", "engine_version") if name in named}
    hardware = {"gpu": named["gpu"], "count": named.get("gpus"), "memory_gib": named.get("memory_gib")}
    return CheckRequest.from_json(fields | {"hardware": hardware, "settings": settings})


def _run_batch(batch: BufferedReader) -> None:
    # Standard input has no folder: its name's parent is the working directory.
    lookup = BatchLookup(Path(getattr(batch, "name", "")).parent)
    # A batch makes many small objects and hardly a cycle, so frequent collections only cost time.
    gc.set_threshold(50_000)
    for answer in check_batch(read_chunks(batch), lookup):
        sys.stdout.write(json.dumps(answer) + "\n")
