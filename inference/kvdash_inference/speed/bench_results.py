"""The file that `vllm bench serve --save-result` writes. SGLang's `bench_serving` has the same fields."""

import json
import re
from collections.abc import Iterator, Mapping
from math import inf, sqrt
from statistics import fmean, pstdev
from typing import IO, Any, NamedTuple

from kvdash_inference.errors import InputError
from kvdash_inference.hardware.units import MIB, parse_number
from kvdash_inference.parsing.text import decode_stream
from kvdash_inference.speed.calibration import Observation
from kvdash_inference.speed.load import Load

MAX_FILE_BYTES = 64 * MIB
MAX_RUNS = 32

_LEAST_COMPLETED = 0.95
_LARGEST = 1e15
# Where a file says only that its lengths differ. Any spread keeps clients from staying in step.
_SOME_SPREAD = 0.5
# Files joined by `cat` keep their byte-order marks.
_NEXT_VALUE = re.compile(r"[^\s\ufeff]")
_HOW = "Give the JSON file that `vllm bench serve --save-result` writes."


class BenchRun(NamedTuple):
    observed: Observation
    model_id: str


def read_bench_file(file: IO[bytes]) -> list[BenchRun]:
    if len(content := file.read(MAX_FILE_BYTES + 1)) > MAX_FILE_BYTES:
        message = f"The result is over {MAX_FILE_BYTES // MIB} MiB. Save it without --save-detailed."
        raise InputError(message, field="result")
    return read_bench_result("".join(decode_stream([content])))


def read_bench_result(result: object) -> list[BenchRun]:
    """One run, a list of runs, or the text of either. `--append-result` puts a run on each line."""
    runs: list[BenchRun] = []
    for value in _json_values(result) if isinstance(result, str) else [result]:
        for fields in value if isinstance(value, list) else [value]:
            if len(runs) == MAX_RUNS:
                raise InputError(f"The result has more than {MAX_RUNS} runs. Keep the newest.", field="result")
            try:
                runs.append(_read_run(fields))
            except InputError as error:
                raise InputError(f"Run {len(runs) + 1} of the result: {error}", field="result") from error
    if not runs:
        raise InputError(f"The result is empty. {_HOW}", field="result")
    return runs


def _json_values(text: str) -> Iterator[Any]:
    decoder, end = json.JSONDecoder(), 0
    while found := _NEXT_VALUE.search(text, end):
        try:
            value, end = decoder.raw_decode(text, found.start())
        except (ValueError, RecursionError) as error:
            raise InputError(f"The result is not JSON ({error}). {_HOW}", field="result") from None
        yield value


def _read_run(fields: object) -> BenchRun:
    if not isinstance(fields, Mapping) or "completed" not in fields:
        raise InputError(f"It does not say how many requests completed. {_HOW}")
    completed = _number(fields, "completed")
    sent = _number(fields, "num_prompts", completed)
    if completed < max(1, _LEAST_COMPLETED * sent):
        raise InputError(f"Only {completed:,.0f} of {sent:,.0f} requests completed. Measure a run with no errors.")
    ttft_ms, tpot_ms = _number(fields, "mean_ttft_ms"), _number(fields, "mean_tpot_ms")
    output_len = _number(fields, "total_output_tokens") / completed
    load = {
        "input_len": round(_number(fields, "total_input_tokens") / completed),
        "output_len": round(output_len),
        "range_ratio": _range_ratio(fields.get("output_lens"), output_len),
        **_arrivals(fields, round(completed), latency_s=(ttft_ms + tpot_ms * (output_len - 1)) / 1000),
    }
    if fields.get("spec_decode_acceptance_rate") is not None:
        load["acceptance_rate"] = round(_number(fields, "spec_decode_acceptance_rate") / 100, 3)
    return BenchRun(Observation(Load.from_json(load), ttft_ms, tpot_ms), str(fields.get("model_id") or ""))


def _arrivals(fields: Mapping[str, Any], completed: int, latency_s: float) -> dict[str, float]:
    if fields.get("ramp_up_strategy"):
        raise InputError("Its rate was ramped up. Measure at one rate.")
    is_unpaced = str(fields.get("request_rate")).lower() in ("inf", "infinity")
    rate = inf if is_unpaced else _number(fields, "request_rate")
    clients = _number(fields, "max_concurrency", 0) or inf
    if is_unpaced and clients >= completed:
        return {"burst": completed}
    # With both limits, the one that holds the requests back makes the load.
    if is_unpaced or rate * latency_s >= clients:
        return {"max_concurrency": round(clients), "num_prompts": completed}
    if _number(fields, "burstiness", 1) != 1:
        raise InputError("Its arrivals were not Poisson. Measure with a --burstiness of 1.")
    return {"request_rate": rate, "num_prompts": completed}


def _range_ratio(lengths: object, mean_length: float) -> float:
    """That of an even spread with the same deviation. Only `--save-detailed` lists the lengths."""
    listed = lengths if isinstance(lengths, list) else []
    if completed := [length for length in listed if isinstance(length, int) and 0 < length < _LARGEST]:
        return round(min(1, sqrt(3) * pstdev(completed) / fmean(completed)), 2)
    return 0 if mean_length.is_integer() else _SOME_SPREAD


def _number(fields: Mapping[str, Any], name: str, default: float | None = None) -> float:
    if fields.get(name) is None:
        if default is None:
            raise InputError(f"It has no {name}. {_HOW} Its --percentile-metrics must include ttft and tpot.")
        return default
    if not 0 <= (number := parse_number(fields[name], field=name)) < _LARGEST:
        raise InputError(f"{name} must be from 0 to {_LARGEST:g}, not {number:g}.")
    return number
