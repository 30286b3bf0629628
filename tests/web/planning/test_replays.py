import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.test.client import MULTIPART_CONTENT
from django.utils import timezone

from kvdash.planning.models import Replay, StoredTrace
from kvdash.planning.services import replays
from kvdash_inference.replay.packing import unpack
from support.traces import as_jsonl, chat_rows, replayed

ROWS = chat_rows(requests=60)


def form(rows=ROWS, name="monday.jsonl", **fields):
    return {"trace": SimpleUploadedFile(name, as_jsonl(rows)), **fields}


def upload(api, **fields):
    return api.post("/api/v1/replays", form(**fields), MULTIPART_CONTENT)


@pytest.fixture
def messages(monkeypatch):
    """Stands in for the replay's process, which then sends what `messages.send` yields."""

    class Messages:
        def send(self):
            yield replayed(ROWS, device_blocks=20, serial=True)

    stand_in = Messages()
    monkeypatch.setattr("kvdash_inference.replay.process.replay_apart", lambda *arguments: stand_in.send())
    return stand_in


def test_an_uploaded_trace_is_queued_and_then_answered_as_on_the_command_line(operator_api, viewer_api):
    queued = upload(operator_api, device_blocks="20", host_blocks="30", max_num_seqs="2")
    assert (queued.status_code, queued.json()["state"]) == (202, "queued")

    replays.run_waiting()

    done = viewer_api.get(f"/api/v1/replays/{queued.json()['id']}").json()
    expected = replayed(ROWS, device_blocks=20, host_blocks=30, settings={"max_num_seqs": 2})
    assert (done["state"], done["hit_rate"], done["advice"]) == ("done", expected.hit_rate, expected.curve.advice)
    assert [row["hit_rate"] for row in viewer_api.get("/api/v1/replays").json()["items"]] == [expected.hit_rate]


def test_the_page_shows_progress_then_the_curve_and_keeps_the_set_up_for_another_try(operator):
    fields = form(name="<b>monday", model="Qwen/Qwen3-8B", gpu="RTX 4090", enable_chunked_prefill="true")
    fields |= {"kv_cache_memory_bytes": "1.5GiB"}
    url = operator.post("/replays", fields).url
    assert "Waiting for a worker" in operator.get(url).text

    replays.run_waiting()

    page = operator.get(url).text
    assert "iB lifts the hit rate" in page
    assert "Knee: " in page
    assert '<option value="true" selected>' in page
    assert "<b>monday" not in page + operator.get("/replays").text
    assert "host_blocks,host_bytes,hit_rate" in operator.get(f"{url}?format=csv").getvalue().decode()
    assert operator.post(url, {"device_blocks": "50"}).url not in (url, None)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"rows": [{"timestamp": 0}], "device_blocks": "9"}, "Line 1 of the trace"),
        ({"model": "Qwen/Qwen3-8B"}, "name a GPU"),
        ({"model": "Qwen/Qwen3-32B", "gpu": "T4"}, "would not start"),
        ({"device_blocks": "-1"}, "cannot be negative"),
    ],
)
def test_bad_input_is_named_and_stores_nothing(operator, operator_api, fields, message):
    answer = upload(operator_api, **fields)

    assert answer.status_code == 422
    assert message in answer.json()["detail"]
    assert message in operator.post("/replays", form(**fields)).text
    assert not StoredTrace.objects.exists()


def test_a_large_trace_is_read_and_refused_by_another_process(operator_api, monkeypatch):
    monkeypatch.setattr("kvdash_inference.replay.reading.process.read_trace", pytest.fail)
    rows = chat_rows(requests=3000)

    refused = upload(operator_api, rows=[rows[0], {"timestamp": 0}, *rows], device_blocks="20")
    assert "Line 2 of the trace: it has no input_length" in refused.json()["detail"]
    assert upload(operator_api, rows=rows, device_blocks="20").status_code == 202
    assert unpack(StoredTrace.objects.get().packed).ids.tolist() == [i for each in rows for i in each["hash_ids"]]


def test_a_trace_is_kept_until_its_last_replay_is_deleted(operator_api):
    first = upload(operator_api, device_blocks="20").json()["id"]
    second = operator_api.post(f"/api/v1/replays/{first}/again", {"device_blocks": 40, "serial": True}).json()
    assert second["setup"] == "40 device blocks, serial"

    operator_api.delete(f"/api/v1/replays/{first}")
    assert StoredTrace.objects.count() == 1
    operator_api.delete(f"/api/v1/replays/{second['id']}")
    assert StoredTrace.objects.count() == 0


def test_a_replay_whose_worker_died_starts_over_and_a_living_one_is_left_alone(operator_api, messages):
    dead, alive = (upload(operator_api, device_blocks="20").json()["id"] for _ in range(2))
    Replay.objects.update(state="running", heard_at=timezone.now())
    Replay.objects.filter(pk=dead).update(heard_at=timezone.now() - 2 * replays.ABANDONED_AFTER)

    replays.run_waiting()

    assert dict(Replay.objects.values_list("pk", "state")) == {dead: "done", alive: "running"}


def test_deleting_a_running_replay_stops_it(operator_api, messages):
    def send():
        yield 0.25
        assert Replay.objects.get().progress == 0.25
        operator_api.delete(f"/api/v1/replays/{Replay.objects.get().pk}")
        yield 0.5
        pytest.fail("it went on")

    messages.send = send
    upload(operator_api, device_blocks="20")

    replays.run_waiting()

    assert not Replay.objects.exists()


def test_a_process_that_dies_fails_its_replay(operator, monkeypatch):
    url = operator.post("/replays", form(device_blocks="20")).url
    monkeypatch.setattr("sys.executable", "false")

    replays.run_waiting()

    assert "ended with status 1" in operator.get(url).text


def test_a_full_queue_refuses_more(operator_api, monkeypatch):
    monkeypatch.setattr(replays, "MAX_QUEUED", 1)

    assert [upload(operator_api, device_blocks="20").status_code for _ in range(2)] == [202, 422]
