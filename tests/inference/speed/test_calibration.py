import io
import json
from dataclasses import replace

import pytest

from kvdash_inference.errors import InputError
from kvdash_inference.speed.bench_results import MAX_RUNS, read_bench_file, read_bench_result
from kvdash_inference.speed.calibration import Observation, SpeedCalibration, calibrate, corrected
from kvdash_inference.speed.load import Load
from kvdash_inference.speed.prediction import predict
from support.speed import bench_run, server_for

CLIENTS = Load(1024, 256, max_concurrency=16, num_prompts=160, range_ratio=0.2)
POISSON = Load(2000, 200, request_rate=4, range_ratio=0.5)


def observe(server, load):
    speed = predict(server, load)
    return Observation(load, speed.ttft_ms.mean, speed.tpot_ms.mean)


def means(speed):
    return speed.ttft_ms.mean, speed.tpot_ms.mean


@pytest.mark.parametrize("engine", ["vllm", "sglang", "kvdash"])
@pytest.mark.parametrize("load", [CLIENTS, POISSON, Load(500, 50, burst=40)], ids=str)
def test_a_measured_load_is_predicted_as_it_was_measured_with_a_narrower_range(engine, load):
    server = server_for(engine=engine)
    estimate = predict(server, load)
    observed = Observation(load, 2.5 * estimate.ttft_ms.mean, 1.4 * estimate.tpot_ms.mean)

    speed = predict(corrected(server, [calibrate(server, observed)], load), load)

    assert means(speed) == pytest.approx(observed[1:], rel=0.03)
    assert (estimate.basis, speed.basis) == ("estimated", "measured")
    assert speed.tpot_range_ms[1] / speed.tpot_ms.mean < estimate.tpot_range_ms[1] / estimate.tpot_ms.mean


def test_clients_that_wait_longer_for_their_first_token_get_fewer_tokens_a_second():
    server, observed = server_for(), Observation(CLIENTS, ttft_ms=1500, tpot_ms=10)
    speed = predict(corrected(server, [calibrate(server, observed)], CLIENTS), CLIENTS)
    assert speed.output_tokens_s == pytest.approx(16 * 256 / (1.5 + 255 * 0.01), rel=0.06)


def test_one_run_of_a_slower_server_predicts_other_loads_and_more_replicas():
    calibration = calibrate(server_for(), observe(server_for().scaled(decode=1.6, prefill=1.6), CLIENTS))
    stored = SpeedCalibration.from_json(json.loads(json.dumps(calibration.to_json())))
    three, load = server_for(replicas=3), replace(POISSON, request_rate=12)

    speed = predict(corrected(three, [stored], load), load)

    assert means(speed) == pytest.approx(means(predict(three.scaled(decode=1.6, prefill=1.6), load)), rel=0.03)


def test_the_nearest_of_several_measurements_counts_most():
    server, few, many = server_for(), replace(CLIENTS, max_concurrency=2), replace(CLIENTS, max_concurrency=64)
    slowdowns = {few: 1, many: 2}
    sweep = [calibrate(server, observe(server.scaled(decode=by, prefill=by), load)) for load, by in slowdowns.items()]

    found = [corrected(server, sweep, replace(few, max_concurrency=n)).correction.slowdown for n in (2, 4, 32, 64)]

    assert found == sorted(found)
    assert (found[0], found[-1]) == pytest.approx((1, 2), rel=0.01)


def test_a_measurement_stays_true_when_the_estimate_changes():
    server = server_for()
    observed = observe(server.scaled(decode=1.3, prefill=1.3), CLIENTS)
    refitted = replace(server, device=replace(server.device, bandwidth_gb_s=2500, tflops=750))

    speed = predict(corrected(refitted, [calibrate(server, observed)], CLIENTS), CLIENTS)

    assert speed.tpot_ms.mean == pytest.approx(observed.tpot_ms, rel=0.03)


@pytest.mark.parametrize(
    ("ttft_ms", "tpot_ms", "words"),
    [(99, 0.5, "TPOT .* too short"), (99, 9000, "TPOT .* too long"), (1e300, 9, "TTFT .* too long"), (9, 0, "above 0")],
)
def test_a_measurement_that_this_setup_cannot_have_given_is_refused(ttft_ms, tpot_ms, words):
    with pytest.raises(InputError, match=words):
        calibrate(server_for(), Observation(CLIENTS, ttft_ms, tpot_ms))


@pytest.mark.parametrize(
    ("changes", "arrivals"),
    [
        ({}, {"max_concurrency": 16, "num_prompts": 160}),
        ({"max_concurrency": None, "request_rate": float("inf")}, {"burst": 160}),
        ({"max_concurrency": None, "request_rate": 3}, {"request_rate": 3, "num_prompts": 160}),
        ({"request_rate": 3}, {"request_rate": 3, "num_prompts": 160}),
        ({"request_rate": 30}, {"max_concurrency": 16, "num_prompts": 160}),
        ({"max_concurrency": 200, "total_output_tokens": 40_961}, {"burst": 160, "range_ratio": 0.5}),
        ({"max_concurrency": 200, "output_lens": [226, 286, 0]}, {"burst": 160, "range_ratio": 0.2}),
        ({"max_concurrency": 200, "spec_decode_acceptance_rate": 61.5}, {"burst": 160, "acceptance_rate": 0.615}),
    ],
)
def test_a_result_gives_its_load(changes, arrivals):
    [run] = read_bench_result(json.dumps(bench_run(**changes)))
    assert run.observed == (Load(1024, 256, **arrivals), 410.5, 11.5)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_runs_may_be_appended_listed_or_indented(encoding):
    runs = [bench_run(), bench_run(max_concurrency=4)]
    for text in ("\r\n".join(map(json.dumps, runs)), json.dumps(runs), "".join(json.dumps(x, indent=2) for x in runs)):
        read = read_bench_file(io.BytesIO(text.encode(encoding)))
        assert [run.observed.load.clients for run in read] == [16, 4]


@pytest.mark.parametrize(
    ("result", "words"),
    [
        ("", "is empty"),
        ("==== Serving Benchmark Result ====", "not JSON.*--save-result"),
        ("[" * 100_000, "not JSON"),
        ({"hidden_size": 4096}, "how many requests completed"),
        ([bench_run(), bench_run(completed=90)], "Run 2 .* Only 90 of 160"),
        (bench_run(mean_tpot_ms=None), "no mean_tpot_ms"),
        (bench_run(mean_ttft_ms=float("nan")), "mean_ttft_ms"),
        (bench_run(total_input_tokens=10**400), "total_input_tokens"),
        (bench_run(ramp_up_strategy="linear"), "ramped up"),
        (bench_run(request_rate=1, burstiness=0.2), "not Poisson"),
        ([bench_run()] * (MAX_RUNS + 1), "more than 32 runs"),
    ],
    ids=range(11),
)
def test_a_result_that_cannot_be_used_names_the_cause(result, words):
    with pytest.raises(InputError, match=words):
        read_bench_result(result)
