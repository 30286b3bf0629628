"""The shipped constants against every third measured run. `benchmarks.latency` also cross-validates."""

import pytest

from benchmarks.latency.measured import measured_runs
from benchmarks.latency.scores import score
from kvdash_inference.speed.prediction import predict


@pytest.mark.parametrize(("trust", "tpot_error", "ttft_error"), [("high", 8, 19), ("own", 8, 11)])
def test_predictions_are_near_the_measured_runs_which_lie_in_their_ranges(trust, tpot_error, ttft_error):
    runs = [run for run in measured_runs() if run.trust == trust][::3]

    found = score({run: predict(run.server, run.load) for run in runs})

    assert found.tpot_error < tpot_error
    assert found.ttft_error < ttft_error
    assert min(found.tpot_in_range, found.ttft_in_range) > 88
