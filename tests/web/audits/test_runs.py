"""Stored audits of deployments, hosts, servers and pairs."""

import csv
import time
from datetime import timedelta

import pytest
from django.utils import timezone

from kvdash.accounts.roles import COMMAND_LINE
from kvdash.audits.models import Finding
from kvdash.audits.services import runs, scheduling
from kvdash.fleet.history.services.sampling import take_samples
from kvdash.fleet.models import Deployment, Host, Replica, Sample, Series, WatchedServer
from kvdash.fleet.watching.services.scrapes import scrape_servers
from kvdash.profiles.models import ModelProfile
from kvdash.profiles.services import add_model, store_model
from kvdash_inference.advice.check import check
from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.capacity.source import read_config
from kvdash_inference.hardware.units import GIB
from support import fleet
from support.audited import TOO_LONG, make_audit, occupy, report, run, serving, unresolved
from support.shapes import TINY
from support.watched import stand_in, vllm_metrics

pytestmark = pytest.mark.django_db


def changes(ran):
    return [(change["change"], change["what"]) for change in ran.changes]


def test_a_finding_opens_once_when_another_process_takes_memory_and_resolves_when_it_leaves():
    serving()
    audit = make_audit(deployments="*")
    assert run(audit).status == "healthy"
    report(others_gib=4.5)
    assert changes(run(audit)) == [("opened", "Would not start"), ("verdict", "From fits to refused")]
    finding = Finding.objects.get()
    assert "Other processes hold 4.50 GiB of GPU 0 on gpu-1" in finding.message
    settings = [remedy["request"]["settings"] for remedy in finding.remedies]
    assert {"max_model_len": finding.evidence["longest_model_len"]} in settings
    assert not any("gpu_memory_utilization" in each for each in settings)
    report(others_gib=5)
    assert changes(run(audit)) == []
    assert Finding.objects.get().evidence["kv_available_bytes"] == finding.evidence["kv_available_bytes"] - GIB // 2
    report()
    assert changes(run(audit)) == [("resolved", "Would not start"), ("verdict", "From refused to fits")]


def test_a_restart_that_would_be_clamped_is_a_changed_verdict():
    serving(cpu_offload_gb=0.1)
    report(others_gib=4.5)
    run(make_audit(deployments="chat"))
    changed = unresolved()["verdict_changed"]
    assert (changed.severity, changed.evidence["started_verdict"], changed.evidence["verdict"]) == (
        "warning",
        "fits",
        "clamped",
    )


def test_a_deployment_that_runs_clamped_is_found():
    serving(max_model_len=40960, cpu_offload_gb=0.1)
    run(make_audit(deployments="*"))
    assert set(unresolved()) == {"clamped", "offload_adds_no_context"}


def test_a_deployment_shows_the_users_that_its_finding_counts(viewer):
    fleet.add_host("gpu-1", "L4", "L4")
    deployment = fleet.start(fleet.deploy(replicas=2))
    run(make_audit(deployments="*", policy={"least_users": 500}))

    users = unresolved()["too_few_users"].evidence["users"]
    assert users == 2 * deployment.last_check.answer.users > 0
    assert f"<dd>{users}<small>of 8,192 tokens, on 2 replicas" in viewer.get(deployment.get_absolute_url()).text
    assert viewer.get(f"/api/v1/deployments/{deployment.pk}").json()["check"]["users"] == users


def test_a_start_that_measured_far_less_than_predicted_has_drifted():
    serving(overhead_gib=2.5, max_model_len=4096)
    run(make_audit(deployments="*"))
    assert set(unresolved()) == {"capacity_drift"}
    assert "Use 2 devices (TP 2)." in [remedy["summary"] for remedy in unresolved()["capacity_drift"].remedies]


@pytest.mark.parametrize(("state", "severity"), [("failed", "warning"), ("starting", "info")])
def test_a_deployment_that_fits_but_does_not_serve_is_not_healthy(state, severity):
    serving()
    Deployment.objects.update(state=state)
    Replica.objects.update(occupancy=None)
    assert run(make_audit(deployments="chat")).status == "incomplete"
    assert unresolved()["could_not_look"].severity == severity


def test_a_changed_model_profile_is_noticed():
    add_model(COMMAND_LINE, "ours", TINY)
    serving("ours", max_model_len=128)
    audit = make_audit(deployments="*")
    assert run(audit).status == "healthy"
    store_model(
        COMMAND_LINE, "changed", ModelProfile.objects.get(), read_config(TINY | {"max_position_embeddings": 64})
    )
    run(audit)
    assert "ours has changed since it was deployed" in unresolved()["would_not_start"].message


def test_a_deployment_whose_profile_was_deleted_is_still_audited():
    add_model(COMMAND_LINE, "ours", TINY)
    serving("ours", max_model_len=128)
    Deployment.objects.update(config=None, repository="owner/ours")
    ModelProfile.objects.all().delete()
    assert run(make_audit(deployments="*")).status == "healthy"


def test_a_silent_host_is_found_and_what_was_open_on_it_stays_open():
    serving()
    audit = make_audit(deployments="*")
    report(others_gib=6)
    run(audit)
    Host.objects.update(reported_at=timezone.now() - timedelta(minutes=5))
    assert run(audit).status == "incomplete"
    assert set(unresolved()) == {"would_not_start", "host_silent", "could_not_look"}


def test_an_audit_that_sees_nothing_is_not_healthy():
    assert run(audit := make_audit(deployments="*")).status == "empty"
    assert run(make_audit(audit, servers="production")).status == "incomplete"
    assert unresolved()["could_not_look"].message.startswith("No server has this name now.")


def test_a_broken_pair_does_not_stop_the_rest(hub):
    ran = run(make_audit(pairs=[{"model": "owner/missing", "gpu": "L4"}, TOO_LONG]))
    assert (ran.status, set(unresolved())) == ("incomplete", {"could_not_look", "would_not_start"})


def test_a_pair_follows_its_hardware_profile_and_its_finding_ends_with_it(operator_api):
    card = operator_api.post("/api/v1/hardware-profiles", {"name": "ours", "memory": "48 GiB"}).json()
    audit = make_audit(pairs=[TOO_LONG | {"gpu": "ours"}])
    assert run(audit).status == "healthy"
    operator_api.put(f"/api/v1/hardware-profiles/{card['id']}", {"name": "ours", "memory": "20 GiB"})
    assert run(audit).status == "findings"
    run(make_audit(audit, pairs=[]))
    assert Finding.objects.get().resolution == "It is no longer audited."


def test_a_watched_server_is_judged_by_its_pool_and_its_traffic():
    asked = {"model": "Qwen/Qwen3-8B", "hardware": {"gpu": "L40S"}, "engine": "vllm", "engine_version": "0.19.0"}
    blocks = check(CheckRequest.from_json(asked)).num_blocks
    audit = make_audit(servers="*")

    def audited(**metrics):
        server.answers["/metrics"] = vllm_metrics(**metrics)
        scrape_servers()
        Series.objects.all().delete()
        take_samples(time.time())
        run(audit)
        return set(unresolved())

    with stand_in() as server:
        WatchedServer.objects.create(name="production", url=server.url)
        assert (run(audit).status, unresolved()["could_not_look"].severity) == ("incomplete", "info")
        assert audited(usage=0.95) == {"saturated"}
        WatchedServer.objects.update(gpu="L40S")
        assert audited(blocks=blocks) == set()
        assert audited(blocks=blocks // 2) == {"capacity_drift"}
    assert audited() == {"capacity_drift", "could_not_look"}


def test_a_server_with_no_card_is_healthy_unless_the_policy_needs_one(viewer):
    with stand_in() as server:
        WatchedServer.objects.create(name="production", url=server.url, gpu="L40S")
        scrape_servers()
    run(audit := make_audit(servers="*"))
    assert set(unresolved()) == {"capacity_drift"}
    WatchedServer.objects.update(gpu="")
    ran = run(audit)
    assert (ran.status, unresolved()) == ("healthy", {})
    assert "Only its traffic is audited" in viewer.get(ran.get_absolute_url()).text
    assert run(make_audit(audit, servers="*", policy={"least_users": 2})).status == "incomplete"


@pytest.mark.parametrize("is_host_silent", [False, True])
def test_an_audit_looks_again_as_soon_as_what_was_down_is_back(is_host_silent):
    def triggers():
        scheduling.schedule_runs(timezone.now())
        for queued in audit.runs.filter(finished_at=None):
            runs.perform(queued.pk, timezone.now())
        return list(audit.runs.order_by("pk").values_list("trigger", "status"))

    serving()
    audit = make_audit(deployments="*", cron="0 0 29 2 *")
    if is_host_silent:
        Host.objects.update(reported_at=timezone.now() - timedelta(minutes=5))
    else:
        Deployment.objects.update(state="starting")
        Replica.objects.update(occupancy=None)
    run(audit)
    assert triggers() == [("manual", "incomplete")]
    Deployment.objects.update(state="running")
    occupy(0.1)
    assert triggers() == triggers() == [("manual", "incomplete"), ("recheck", "healthy")]
    assert unresolved() == {}


@pytest.mark.parametrize(("after_s", "run_count"), [(5, 2), (15, 3)])
def test_a_target_that_comes_back_after_another_waits_only_seconds(after_s, run_count):
    serving()
    audit = make_audit(deployments="*", cron="0 0 29 2 *")
    Deployment.objects.update(state="starting")
    Replica.objects.update(occupancy=None)
    run(audit)
    now = timezone.now()
    audit.runs.create(trigger="recheck", due_at=now - timedelta(seconds=after_s), finished_at=now)
    Deployment.objects.update(state="running")
    occupy(0.1)

    scheduling.schedule_runs(now)

    assert audit.runs.count() == run_count


def test_a_run_does_not_report_on_an_audit_that_was_changed_under_it(monkeypatch):
    audit, read_targets = make_audit(pairs=[TOO_LONG]), runs.read_targets

    def read_then_change(*arguments):
        targets = read_targets(*arguments)
        make_audit(audit, pairs=[TOO_LONG | {"max_model_len": 100}])
        monkeypatch.undo()
        return targets

    monkeypatch.setattr(runs, "read_targets", read_then_change)
    assert run(audit).status == "queued"
    assert (run(audit).status, audit.runs.count(), Finding.objects.count()) == ("healthy", 1, 0)


def test_a_week_of_history_shows_a_trend_and_an_idle_host_tier():
    series = Series.objects.create(deployment=serving(kv_offloading_size=16))
    hour = int(time.time()) // 3600

    def sample(step_s, start_s, usage):
        figures = dict.fromkeys(("running", "waiting", "peak_running", "peak_waiting", "host_cached_tokens"), 0)
        figures |= {"usage": usage / 2, "peak_usage": usage, "host_usage": 0.9, "prompt_tokens": 5000}
        return Sample(series=series, step_s=step_s, start_s=start_s, readings=step_s // 5, **figures)

    hours = [sample(3600, (hour - ago) * 3600, 0.8 - ago / 24 * 0.04) for ago in range(1, 24 * 7)]
    Sample.objects.bulk_create([*hours, sample(5, int(time.time()), 0.8)])
    run(make_audit(deployments="*"))
    assert set(unresolved()) == {"filling", "host_tier_idle"}
    assert unresolved()["filling"].evidence["days_left"] == pytest.approx(5, abs=0.5)


def test_a_run_takes_no_more_queries_for_more_pairs(django_assert_max_num_queries):
    audit = make_audit(pairs=[TOO_LONG | {"name": str(number)} for number in range(40)])
    with django_assert_max_num_queries(32):
        assert run(audit).finding_count == 40


def test_a_run_is_exported_with_names_as_text(viewer, viewer_api):
    name = "=1+1<script>"
    ran = run(make_audit(pairs=[TOO_LONG | {"name": name}, TOO_LONG | {"max_model_len": 100}]))
    html, table = (viewer.get(ran.get_absolute_url(), {"format": form}) for form in ("html", "csv"))
    assert "=1+1&lt;script&gt;" in html.text and "<script>" not in html.text
    rows = list(csv.DictReader(table.text.splitlines()))
    assert [(row["Target"], row["Verdict"], row["Change"]) for row in rows] == [
        (f"'{name}", "refused", "opened"),
        ("long", "fits", ""),
    ]
    exported = viewer_api.get(f"/api/v1/audit-runs/{ran.pk}/export").json()
    assert exported["targets"][0]["findings"][0]["remedies"][0]["request"]["model"] == "Qwen/Qwen3-8B"
