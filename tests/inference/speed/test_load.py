import pytest

from kvdash_inference.errors import InputError
from kvdash_inference.speed.load import Load
from support.speed import loaded, request_of

LENGTHS = {"input_len": 1024, "output_len": 128}


def test_a_load_is_read_as_people_type_it_and_survives_its_json():
    load = Load.from_json({"input_len": "8K", "output_len": "1,000", "request_rate": "2.5", "range_ratio": "20%"})
    assert load == Load(8192, 1000, request_rate=2.5, range_ratio=0.2) == Load.from_json(load.to_json())
    request = request_of(burst=4)
    assert type(request).from_json(request.to_json()) == request


@pytest.mark.parametrize(
    ("given", "field", "words"),
    [
        ([], "load", "must be an object"),
        (LENGTHS, "max_concurrency", "one of max_concurrency, request_rate or burst"),
        (LENGTHS | {"burst": 4, "request_rate": 1}, "burst", "not request_rate and burst"),
        ({"input_len": 5, "burst": 1}, "output_len", "needs output_len"),
        (LENGTHS | {"qps": 1}, "load", "no field 'qps'"),
        (LENGTHS | {"request_rate": 0}, "request_rate", "above 0"),
        (LENGTHS | {"request_rate": "inf"}, "request_rate", "burst"),
        (LENGTHS | {"burst": 4, "num_prompts": 9}, "num_prompts", "whole run"),
        (LENGTHS | {"burst": 1, "range_ratio": 2}, "range_ratio", "from 0 to 1"),
        (LENGTHS | {"burst": 1, "shared_prefix_len": 1024}, "shared_prefix_len", "part of the prompt"),
    ],
)
def test_a_bad_load_names_its_fault(given, field, words):
    with pytest.raises(InputError, match=words) as raised:
        Load.from_json(given)
    assert raised.value.field == field


def test_a_load_that_the_server_would_reject_or_that_is_too_large_is_bad_input():
    with pytest.raises(InputError, match="max_model_len of 16,384"):
        loaded(input_len=16384, burst=1)
    with pytest.raises(InputError, match="at most 16,384"):
        loaded(burst=500_000)
    assert loaded(burst=500_000, replicas=1000).speed
