import json

from hypothesis import given, settings
from hypothesis import strategies as st

from kvdash_inference.advice import batch
from kvdash_inference.advice.lookup import BatchLookup
from kvdash_inference.capacity.settings import SETTING_NAMES
from support.shapes import TINY

GOOD = {"model": TINY, "hardware": {"gpu": "L4"}}
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 70) | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=3,
)


def answers(*lines):
    text = "\n".join(line if isinstance(line, str) else json.dumps(line) for line in lines)
    return list(batch.check_batch([text.encode()], BatchLookup()))


def test_a_bad_line_gets_its_own_error_and_the_rest_go_on():
    found = answers("{", "", [1], {"id": "a", "request": {"model": TINY}}, {"id": 7, "request": GOOD, "note": "x"})
    assert [answer["id"] for answer in found] == [None, None, "a", 7]
    assert "Line 1 is not JSON" in found[0]["error"]
    assert "Line 3 is not an object" in found[1]["error"]
    assert "hardware" in found[2]["error"]
    assert found[3]["result"]["verdict"] == "fits"


def test_a_line_over_the_limit_is_refused_and_the_next_is_read(monkeypatch):
    monkeypatch.setattr(batch, "MAX_LINE_CHARACTERS", 500)
    too_long, good = answers("x" * 2000, {"id": 1, "request": GOOD})
    assert "longer than 500" in too_long["error"]
    assert "result" in good


@settings(max_examples=300, deadline=None, derandomize=True)
@given(
    engine=st.sampled_from(["kvdash", "vllm"]),
    asked=st.dictionaries(st.sampled_from([name for name in SETTING_NAMES if name != "revision"]), VALUES, max_size=2),
    hardware=st.dictionaries(st.sampled_from(["gpu", "count", "memory_gib"]), VALUES, max_size=1),
)
def test_any_line_is_answered_in_strict_json(engine, asked, hardware):
    request = {"model": TINY, "engine": engine, "hardware": {"gpu": "L4"} | hardware, "settings": asked}
    (answer,) = answers({"id": 1, "request": request})
    assert json.loads(json.dumps(answer, allow_nan=False)).keys() in ({"id", "result"}, {"id", "error"})
