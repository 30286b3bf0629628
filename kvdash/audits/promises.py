"""What the audits' policies promise of watched servers, for a diff."""

import time

from kvdash.audits.models import Audit
from kvdash.audits.rules.policy import Policy
from kvdash.audits.rules.target import matches
from kvdash.fleet.history.requests import busy_hours
from kvdash.fleet.models import WatchedServer
from kvdash.fleet.workloads import WorkloadKey
from kvdash.planning.diffs import promise_source
from kvdash_inference.advice.diff.running import PromisedTraffic
from kvdash_inference.advice.promise import PEAK_DAYS
from kvdash_inference.speed.limits import LatencyLimits


@promise_source
def promised_traffic(names: set[str]) -> dict[str, PromisedTraffic]:
    servers = {
        WorkloadKey("server", pk): name.lower()
        for pk, name in WatchedServer.objects.values_list("pk", "name")
        if name.lower() in names
    }
    audits = list(Audit.objects.filter(enabled=True).order_by("pk"))
    return {
        servers[key]: PromisedTraffic(_limits_of(servers[key], audits), hours)
        for key, hours in busy_hours(PEAK_DAYS, time.time(), only=servers).items()
    }


def _limits_of(name: str, audits: list[Audit]) -> list[LatencyLimits]:
    """Limits that someone has set come before the default."""
    policies = (Policy.from_json(audit.policy) for audit in audits if matches(name, audit.servers))
    limits = dict.fromkeys(policy.limits for policy in policies if "too_slow" not in policy.ignore)
    return sorted(limits, key=lambda each: each == Policy().limits)
