"""An audit of 1,000 different targets: from a file on the command line, and as a stored run."""

import json
import os
import subprocess
import sys
import time
from itertools import product
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import yaml

from benchmarks.report import median_s, show
from kvdash.cli._django import start_django

TARGETS = 1000
MODELS = (
    *("Qwen/Qwen3-0.6B", "Qwen/Qwen3-8B", "Qwen/Qwen3-32B", "Qwen/Qwen3-30B-A3B", "openai/gpt-oss-20b"),
    *("meta-llama/Llama-3.1-8B-Instruct", "meta-llama/Llama-3.3-70B-Instruct", "google/gemma-3-27b-it"),
)
GPUS = ("L4", "L40S", "A100-80GB", "H100-80GB", "H200")
POLICY = {"least_context": 8192, "least_users": 8, "least_headroom": 0.1, "upgrade_to": "0.33.0"}


def fleet_file() -> str:
    """Drawn with no regard to what fits, so that far more targets need remedies than in a real fleet."""
    engines = ({}, {"engine": "vllm", "engine_version": "0.19.0"})
    setups = Random(0).sample(list(product(MODELS, GPUS, (1, 2, 4, 8), (4096, 8192, 16384, 32768), engines)), TARGETS)
    pairs = [
        {"model": model, "gpu": gpu, "count": count, "max_model_len": length, **engine}
        for model, gpu, count, length, engine in setups
    ]
    return yaml.safe_dump({"policy": POLICY, "pairs": pairs})


def command_line(file: Path) -> None:
    command = [Path(sys.executable).with_name("kvdash"), "audit", file, "--json", "--junit", file.with_suffix(".xml")]
    [audit] = json.loads(subprocess.run(command, capture_output=True).stdout)["audits"]
    assert audit["status"] == "findings", audit["status"]
    show("Targets with a finding", sum(bool(target["findings"]) for target in audit["targets"]))
    took_s = median_s(lambda: subprocess.run(command, capture_output=True), repeats=3)
    show(f"kvdash audit, {TARGETS:,} targets, the whole process", took_s, "s", at_most=5)


def stored(file: Path) -> None:
    start_django()
    from django.utils import timezone

    from kvdash.accounts.roles import COMMAND_LINE
    from kvdash.audits.declared.fleet_file import read_fleet_file
    from kvdash.audits.models import Audit
    from kvdash.audits.services import runs, transfer

    transfer.import_fleet(COMMAND_LINE, read_fleet_file(file.read_bytes()))
    for name in ("first, which opens every finding", "second"):
        run = runs.run_now(COMMAND_LINE, Audit.objects.get(name="fleet"))
        started = time.perf_counter()
        runs.perform(run.pk, timezone.now())
        show(f"A stored run: the {name}", time.perf_counter() - started, "s", at_most=5)
        run.refresh_from_db()
        assert (run.status, run.target_count) == ("findings", TARGETS)


def main() -> None:
    with TemporaryDirectory() as folder:
        os.environ |= {"KVDASH_HOME": folder, "DATABASE_URL": "", "REDIS_URL": ""}
        file = Path(folder, "fleet.yaml")
        file.write_text(fleet_file())
        command_line(file)
        stored(file)


if __name__ == "__main__":
    main()
