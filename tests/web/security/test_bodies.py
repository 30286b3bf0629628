import pytest


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ('{"model": ', "not valid JSON"),
        ("[" * 100_000, "nested more than 32"),
        ('{"model": ' + "[" * 40 + "]" * 40 + "}", "nested more than 32"),
        ('{"model": "a\\u0000"}', "NUL"),
        ('{"model": "\\ud800"}', "surrogate"),
        ('{"model": ' + "9" * 5000 + "}", "not valid JSON"),
    ],
    ids=["cut short", "endless", "deep", "NUL", "surrogate", "long number"],
)
def test_a_body_that_cannot_be_stored_is_refused_with_its_cause(operator_api, body, cause):
    answer = operator_api.post("/api/v1/checks", body)
    assert (answer.status_code, answer["Content-Type"]) == (400, "application/problem+json")
    assert cause in answer.json()["detail"]


def test_errors_are_problems_for_programs_and_pages_for_people(operator_api, viewer):
    assert operator_api.get("/api/v1/nothing").json()["status"] == 404
    assert operator_api.delete("/api/v1/checks").json()["status"] == 405
    assert operator_api.get("/api/v1/checks?name=%00").json()["status"] == 400
    assert operator_api.get("/api/v1/me", headers={"Host": "elsewhere.example"}).json()["status"] == 400
    assert "It may have been deleted" in viewer.get("/models/7").text
