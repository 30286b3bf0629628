import pytest

from kvdash_inference.advice.check import check
from tests.support.sglang_commands import LAUNCH, QWEN, asked, commands, request

WITH_TIER = f"{QWEN} --enable-hierarchical-cache"


def test_a_pasted_tier_is_counted_for_each_rank():
    assert asked(f"{WITH_TIER} --tp 2 --hicache-size 200").host_cache_bytes == 200 * 10**9
    assert asked(f"{QWEN} --hicache-size 200").host_cache_bytes == 0


@pytest.mark.parametrize(("flags", "ratio"), [("", 2), ("--hicache-ratio 3.5", 3.5), ("--hicache-size 0", 2)])
def test_without_a_size_it_is_a_multiple_of_the_pools(flags, ratio):
    result = asked(f"{WITH_TIER} {flags}")
    assert result.host_cache_bytes == pytest.approx(ratio * result.kv_available_bytes)


@pytest.mark.parametrize(
    ("flags", "version"), [("--hicache-size 60", None), ("--hicache-ratio 2", None), ("", "0.5.20")]
)
def test_on_unified_memory_it_must_fit_beside_the_pools(flags, version):
    result = asked(f"{WITH_TIER} {flags}", "GB10", version)
    assert (result.verdict, result.warnings[0].code) == ("refused", "host_tier_too_large")
    assert commands(result)[0] == f"{LAUNCH} {QWEN} {flags}".strip()


def test_the_setting_counts_as_the_flags_do():
    result = check(request(QWEN, "GB10").with_settings(kv_offloading_size=60))
    assert (result.verdict, result.warnings[0].code) == ("refused", "host_tier_too_large")


def test_a_newer_release_cuts_a_tier_of_the_default_size():
    result = asked(f"{WITH_TIER} --mem-fraction-static 0.7", "GB10")
    assert result.verdict == "fits"
    assert 0 < result.host_cache_bytes < result.kv_available_bytes


def test_an_older_release_stops_at_a_tier_smaller_than_its_pools():
    line = f"{WITH_TIER} --hicache-size 30"
    assert asked(line, version="0.5.14").warnings[0].code == "host_tier_too_small"
    assert asked(line, version="0.5.15").verdict == "fits"
