import re
import time
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from kvdash.fleet.history.services.sampling import take_samples
from kvdash.fleet.watching.services.scrapes import scrape_servers
from support.audited import serving
from support.watched import stand_in, vllm_metrics

MONITORING = Path(__file__).parents[3] / "monitoring"


def test_counters_go_on_rising_through_a_restart(admin_api):
    name = 'a "quoted\\" name'
    with stand_in() as vllm:
        admin_api.post("/api/v1/watched-servers", {"name": name, "url": vllm.url})
        for step, preemptions in enumerate((10, 14, 1)):
            vllm.answers["/metrics"] = vllm_metrics(preemptions=preemptions)
            scrape_servers()
            take_samples(time.time() + 5 * step)
    families = text_string_to_metric_families(admin_api.get("/metrics").text)
    samples = {one.name: one.value for family in families for one in family.samples if one.labels.get("name") == name}
    expected = {"kvdash_up": 1, "kvdash_cache_usage_ratio": 0.25, "kvdash_preemptions_total": 5}
    assert expected.items() <= samples.items()
    assert "kvdash_host_tier_usage_ratio" not in samples


def test_the_dashboard_and_the_rules_name_only_what_is_exported(viewer_api):
    exported = set(re.findall(r"# TYPE (\w+)", viewer_api.get("/metrics").text))
    for name in ("alerts.yaml", "grafana-dashboard.json"):
        named = set(re.findall(r"kvdash_\w+", (MONITORING / name).read_text()))
        assert named
        assert named <= exported


@pytest.mark.parametrize(("length", "is_clamped"), [(40960, 1), (None, 1), ("auto", 0), (4096, 0)])
def test_a_deployment_is_clamped_if_it_asked_for_more(viewer_api, length, is_clamped):
    serving(max_model_len=length, cpu_offload_gb=0.1)
    assert f'kvdash_deployment_clamped{{name="chat"}} {is_clamped}' in viewer_api.get("/metrics").text
