import json

import pytest

from kvdash.fleet.models import Deployment, Replica
from kvdash.planning.models import Replay
from kvdash.planning.services.replays import run_waiting
from support.fleet import add_host, deploy, start
from support.watched import stand_in

REQUEST = {"input_length": 40, "output_length": 1, "block_size": 16, "hash_ids": [1, 2]}
TRACE = "\n".join(json.dumps(REQUEST | {"timestamp": time_ms}) for time_ms in (0, 5000))


@pytest.fixture
def engine(db):
    add_host("a", "L40S")
    start(deploy())
    Deployment.objects.update(record_trace=True)
    with stand_in() as server:
        Replica.objects.update(url=server.url)
        server.answers["/trace"] = TRACE
        server.deployment = Deployment.objects.get()
        yield server


def test_a_deployments_traffic_is_replayed_on_the_pool_that_it_has(engine, operator_api):
    queued = operator_api.post(f"/api/v1/deployments/{engine.deployment.pk}/replays").json()
    run_waiting()

    replay = operator_api.get(f"/api/v1/replays/{queued['id']}").json()
    assert (replay["name"], replay["hit_rate"], replay["longest_fitting_tokens"]) == ("qwen on a", 32 / 80, 8192)
    assert replay["device_blocks"] == engine.deployment.last_check.answer.num_blocks - 1
    assert "fixed by device_blocks" in replay["warnings"][0]
    assert engine.asked == [("/trace", "Bearer key")]


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda engine: Deployment.objects.update(record_trace=False), "records no trace"),
        (lambda engine: Replica.objects.update(wanted=False), "KVDASH_HOME/traces"),
        (lambda engine: engine.answers.update({"/trace": ""}), "no request yet"),
        (lambda engine: engine.answers.update({"/trace": 503}), "did not give its trace"),
    ],
)
def test_with_no_trace_to_replay_the_reason_is_given(engine, operator_api, spoil, words):
    spoil(engine)

    response = operator_api.post(f"/api/v1/deployments/{engine.deployment.pk}/replays")

    assert (response.status_code, Replay.objects.count()) == (422, 0)
    assert words in response.json()["detail"]
