"""Prints a row of `benchmarks/data/sglang_pools.csv`: `python -m tools.sglang_pools 1.0.1 H200 FOLDER --tp-size 2`."""

import contextlib
import csv
import shlex
import sys
from pathlib import Path

import click

from kvdash_inference.hardware.catalogue import find_gpu
from kvdash_inference.hardware.units import GIB
from tools.releases import source
from tools.sglang_pools.mock_gpu import MockGpu
from tools.sglang_pools.scheduler import size_pools


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("version")
@click.argument("gpu")
@click.argument("model", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("flags", nargs=-1)
@click.option("--free-gib", type=float, help="Free before the weights load. By default, the whole card.")
@click.option("--stage", default=0, help="The pipeline stage.")
def main(version: str, gpu: str, model: Path, flags: tuple[str, ...], free_gib: float | None, stage: int) -> None:
    """Start SGLang VERSION with FLAGS on a mock GPU. The folder MODEL needs only a config.json."""
    device = find_gpu(gpu)
    free_gib = free_gib or round(device.memory_bytes / GIB, 2)
    mock_gpu = MockGpu(device, int(free_gib * GIB))
    with contextlib.redirect_stdout(sys.stderr), mock_gpu.installed():
        source.make_importable(source.fetch("sglang", version))
        sized = size_pools(mock_gpu, ["--model-path", str(model), *flags], stage)
    asked = [version, gpu, model.name.replace("--", "/"), shlex.join(flags), stage, free_gib]
    csv.writer(sys.stdout, lineterminator="\n").writerow([*asked, *sized])


main()
