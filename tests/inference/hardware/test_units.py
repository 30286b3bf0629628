import pytest

from kvdash_inference.errors import InputError
from kvdash_inference.hardware.units import GIB, format_bytes, parse_bytes, parse_count, parse_gib, parse_number


@pytest.mark.parametrize(
    "typed", ["24GB", "24 GiB", "24576 MiB", "24,576 MiB", "24gb", "24G", "24g", "24Gi", "24,0", 24, 24.0]
)
def test_a_size_is_read_as_people_write_it(typed):
    assert parse_gib(typed, field="memory_gib") == 24


@pytest.mark.parametrize(
    ("typed", "count"),
    [("32k", 32000), ("32K", 32768), ("32,768", 32768), ("1.5k", 1500), ("32 768", 32768), (4096.0, 4096)],
)
def test_a_count_is_read_as_vllm_reads_it(typed, count):
    assert parse_count(typed, field="n") == count


def test_bytes_stay_exact():
    assert parse_bytes(2**53 + 1, field="n") == parse_bytes(str(2**53 + 1), field="n") == 2**53 + 1
    assert parse_bytes("4g", field="n") == parse_bytes("4e9", field="n") == 4 * 10**9


def test_a_fraction_may_have_a_decimal_comma_or_be_a_percentage():
    assert parse_number("0,925", field="n") == parse_number("92.5%", field="n") == 0.925


@pytest.mark.parametrize(
    "typed", ["", "lots", "1.2.3", "32.768", "4 parsecs", True, [1], float("nan"), float("inf"), "9" * 5000, 10**40]
)
def test_what_is_no_count_is_refused_at_its_field(typed):
    with pytest.raises(InputError, match="max_model_len") as refusal:
        parse_count(typed, field="max_model_len")
    assert refusal.value.field == "max_model_len"


def test_a_negative_size_is_called_negative():
    with pytest.raises(InputError, match="cannot be negative"):
        parse_gib("-2 GB", field="cpu_offload_gb")


def test_sizes_are_shown_in_binary_units():
    assert [format_bytes(n) for n in (0, 1536, GIB * 5 // 2)] == ["0 B", "1.5 KiB", "2.50 GiB"]
