"""Against SGLang's own sizing code, and against real starts."""

from statistics import median

import pytest

from benchmarks.sglang_data import read_pools, read_starts

KINDS = {
    "dense": lambda config: not (config.shape.has_latent or config.shape.window_tokens or config.shape.has_state),
    "latent": lambda config: config.shape.has_latent and not config.shape.is_sparse,
    "window": lambda config: config.shape.window_tokens,
    "recurrent": lambda config: config.shape.has_state,
    "attention groups": lambda config: config.parallelism.attention_data > 1,
    "pipeline": lambda config: config.parallelism.pipeline > 1,
    "draft": lambda config: config.drafter,
}


@pytest.fixture(scope="module")
def cases():
    return list(read_pools())


@pytest.mark.parametrize("kind", KINDS)
def test_the_pools_of_1_0_are_those_of_its_own_code(cases, kind):
    of_kind = [case for case in cases if case.config.release.is_first_major and KINDS[kind](case.config)]
    assert len(of_kind) >= 15
    assert [case.name for case in of_kind if not (case.has_their_pools and case.has_their_fraction)] == []
    assert [case.name for case in of_kind if case.ours.requests != case.theirs.requests] == []


def test_no_release_is_promised_more_tokens_than_its_own_code_gives(cases):
    assert [case.name for case in cases if case.ours.tokens > 1.001 * case.theirs.tokens] == []


def test_nearly_all_pools_fractions_and_weights_agree_in_every_release(cases):
    assert len({case.config.release for case in cases}) >= 15
    assert sum(case.has_their_pools and case.has_their_fraction for case in cases) >= 0.97 * len(cases)
    assert sum(case.weights_error_percent < 3 for case in cases) >= 0.93 * len(cases)


def test_real_starts_are_predicted_within_three_percent_at_the_median():
    assert median(start.error_percent for start in read_starts() if start.tokens) < 3


def test_no_start_that_stopped_for_memory_is_said_to_start():
    assert {start.result.verdict for start in read_starts() if not start.tokens} <= {"refused", "unknown"}
