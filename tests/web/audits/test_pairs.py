import pytest

from kvdash.audits.models import Channel, Finding, Pair
from support.audited import TOO_LONG, make_audit, run
from support.shapes import TINY

pytestmark = pytest.mark.django_db


def edit(client, **changes):
    """Sends the form back as it is shown, but for the changes."""
    path = f"/audits/pairs/{Pair.objects.get().pk}"
    shown = {field.name: field.value() for field in client.get(path).context["form"]}
    return client.post(path, {name: it for name, it in shown.items() if it is not None} | changes)


def test_a_pair_that_is_saved_as_it_is_shown_stays_the_same(operator):
    settings = {"enforce_eager": True, "enable_prefix_caching": False, "kv_cache_memory_bytes": 2**20}
    make_audit(pairs=[{"model": TINY, "gpu": "L4", "memory_gib": 20.5, "engine": "vllm", **settings}])
    before = Pair.objects.values().get()
    assert edit(operator).status_code == 302
    assert Pair.objects.values().get() == before


def test_an_edited_pair_keeps_its_finding_and_its_channel_until_it_fits(operator):
    Channel.objects.create(name="ops", only=["long"])
    run(audit := make_audit(pairs=[TOO_LONG]))
    assert edit(operator, gpu="Z80").context["form"].errors.keys() == {"gpu"}
    edit(operator, name="longer")
    assert run(audit).changes == []
    assert (Finding.objects.get().target, Channel.objects.get().only) == ("longer", ["longer"])
    edit(operator, max_model_len="4K")
    assert run(audit).status == "healthy"


def test_a_remedy_that_is_applied_resolves_its_finding(operator, viewer):
    run(audit := make_audit(pairs=[TOO_LONG]))
    finding = Finding.objects.get()
    url, remedy = finding.get_absolute_url(), finding.remedies[-1]
    assert f"{url}/apply" in operator.get(url).text and "/apply" not in viewer.get(url).text
    assert operator.post(f"{url}/apply", {"summary": remedy["summary"]}).url.startswith("/audits/runs/")
    assert Pair.objects.get().request == remedy["request"]
    assert run(audit).status == "healthy"


def test_a_remedy_of_the_pair_as_it_was_does_not_undo_an_edit(operator, operator_api):
    run(make_audit(pairs=[TOO_LONG]))
    finding = Finding.objects.get()
    edit(operator, count=2)
    chosen = {"summary": finding.remedies[0]["summary"]}
    assert operator_api.post(f"/api/v1/findings/{finding.pk}/apply", chosen).status_code == 422
    assert Pair.objects.get().request["hardware"]["count"] == 2


def test_a_finding_opens_a_check_with_the_same_count_of_users(viewer):
    pair = {"model": "qwen3-8b", "gpu": "L40S", "max_model_len": 32768, "replicas": 2}
    run(make_audit(pairs=[pair], policy={"least_context": 3000, "least_users": 500}))
    finding = Finding.objects.get()
    [answer, _] = viewer.get(viewer.get(finding.get_absolute_url()).context["check_url"]).context["answers"]
    assert {each.max_model_len: each.users for each in answer.by_length}[3000] == finding.evidence["users"] > 0


def test_a_made_up_name_and_the_parallel_size_follow_the_count(operator):
    make_audit(pairs=[{"model": "Qwen/Qwen3-8B", "gpu": "L4", "count": 2, "tensor_parallel_size": 2}])
    edit(operator, count=4)
    assert (Pair.objects.get().name, Pair.objects.get().request["settings"]) == ("Qwen/Qwen3-8B on 4 × L4", {})


def test_a_removed_pairs_finding_ends_at_once(operator):
    run(make_audit(pairs=[TOO_LONG]))
    operator.post(f"/audits/pairs/{Pair.objects.get().pk}/delete")
    assert Finding.objects.get().state == "resolved"
