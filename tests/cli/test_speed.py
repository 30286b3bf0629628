import json
import shlex

from click.testing import CliRunner

from kvdash.cli import main
from support.speed import bench_run, request_of

LINE = "llama-3.1-8b --gpu H100-80GB --max-model-len 16K --input-len 1K --output-len 256"


def run(line, **options):
    return CliRunner().invoke(main, ["check", *shlex.split(line)], catch_exceptions=False, **options)


def test_flags_and_a_batch_give_the_same_speed():
    by_flags = json.loads(run(f"{LINE} --engine vllm --burst 16 --json").stdout)
    line = json.dumps({"id": 1, "request": request_of(burst=16).to_json()})
    assert by_flags["speed"]["ttft_ms"]["mean"] > 0
    assert json.loads(run("--batch -", input=line).stdout)["result"]["speed"] == by_flags["speed"]


def test_the_text_shows_both_engines_and_says_when_they_cannot_keep_up():
    assert run(f"{LINE} --max-concurrency 8").stdout.count("limited by memory bandwidth") == 2
    assert run(f"{LINE} --request-rate 500").stdout.count("It cannot keep up") == 2


def test_the_columns_of_an_overload_stay_apart():
    text = run(f"{LINE.replace('H100-80GB', 'L4')} --request-rate 500").stdout
    percentiles = next(line for line in text.splitlines() if "p50" in line)
    assert len(percentiles.split()) == 15


def test_half_a_load_is_bad_input():
    done = run(LINE)
    assert done.exit_code == 2
    assert "one of max_concurrency, request_rate or burst" in done.stderr


def test_a_benchmarks_result_corrects_the_speed_and_gives_the_load_if_none_is():
    line, result = "Qwen/Qwen3-8B --gpu H100 --bench-result -", json.dumps(bench_run())

    answer = json.loads(run(f"{line} --json", input=result).stdout)
    text = run(f"{line} --input-len 300 --output-len 99 --request-rate 8", input=result).stdout

    assert (answer["engine"], round(answer["speed"]["tpot_ms"]["mean"], 1)) == ("vllm", 11.5)
    assert "With 8 requests a second, 300 tokens in and 99 out (measured)" in text
