"""The verdicts on the commands of vLLM's own recipes: `python -m benchmarks.recipes [DATA]`.

DATA holds `recipes.jsonl` and the models' configs. A command is checked for the version that its
recipe names, else for the newest. A rejected flag is put to that version's own parser as well.
"""

import json
import shlex
import sys
from collections import Counter
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.report import median_s, show
from kvdash_inference.advice.check import check
from kvdash_inference.advice.command_lines import serve_command
from kvdash_inference.advice.lookup import BatchLookup
from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.capacity.result import REJECTED_CODE, CheckResult
from kvdash_inference.errors import InputError
from tools.releases.probe import probe

DATA = Path(__file__).parents[2] / "shared" / "data"


def read_recipes(data: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in (data / "recipes.jsonl").read_text().splitlines()]


def request_of(row: dict[str, Any], data: Path) -> CheckRequest:
    folders = (data / name / row["model"] for name in ("models", "recipe-models"))
    model = next(folder for folder in folders if folder.exists())
    hardware = {"gpu": row["gpu"], "count": row["gpus"]}
    fields = {"command": row["command"], "model": str(model), "hardware": hardware}
    return CheckRequest.from_json(fields | {"engine_version": row.get("vllm_version")})


def _parser_says(request: CheckRequest, result: CheckResult) -> str:
    words = shlex.split(serve_command(request))
    [parsed] = probe(request.sized_engine, str(result.engine_version), [words[words.index("serve") :]]).parsed
    return parsed.get("error", "IT TAKES THIS COMMAND")


def _verdict(row: dict[str, Any], data: Path) -> str:
    """Prints why, for any but `fits`."""
    try:
        request = request_of(row, data)
        result = check(request, remedies=False)
    except InputError as error:
        print(f"{row['id']}: {error}")
        return "bad input"
    if result.verdict != "fits":
        print(f"{row['id']}: {result.verdict}. {result.warnings[0].message}")
    if result.warns_of(REJECTED_CODE):
        print(f"  vLLM's own parser: {_parser_says(request, result)}")
    return result.verdict


def _show_times(data: Path) -> None:
    lookup, rows = BatchLookup(), read_recipes(data)
    times_ms = [1000 * median_s(partial(check, request_of(row, data), lookup)) for row in rows]
    show("A check of a recipe, with any remedies, median", median(times_ms), "ms", at_most=1)
    show("  the slowest", max(times_ms), "ms")
    show("Reading its command, median", median(1000 * median_s(partial(request_of, row, data)) for row in rows), "ms")


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if sys.argv[1:] else DATA
    verdicts = Counter(_verdict(row, folder) for row in read_recipes(folder))
    print(", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common()))
    show("Commands of vLLM's recipes that fit", 100 * verdicts["fits"] / verdicts.total(), "%", at_least=80)
    _show_times(folder)
