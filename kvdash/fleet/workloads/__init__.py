"""A workload is anything that serves a model: a deployment, or a watched server.

History, /metrics, alert rules and audits see only workloads. A new kind is one file here, one line
of `KINDS`, and a field of `Series` that is named for the kind.
"""

from kvdash.fleet.workloads.base import Kind, Workload, WorkloadKey
from kvdash.fleet.workloads.deployments import DEPLOYMENTS
from kvdash.fleet.workloads.servers import SERVERS, SOURCES

__all__ = ["KINDS", "SOURCES", "Kind", "Workload", "WorkloadKey", "read_workloads", "workload_names"]

KINDS = {kind.name: kind for kind in (DEPLOYMENTS, SERVERS)}


def read_workloads(*, with_ended: bool = False) -> list[Workload]:
    """As they are now, in a fixed number of queries."""
    workloads = (workload for kind in KINDS.values() for workload in kind.read())
    return [workload for workload in workloads if with_ended or not workload.has_ended]


def workload_names() -> list[str]:
    """With those of sources: all that an alert can be about."""
    return sorted(workload.name for workload in (*read_workloads(), *SOURCES.read()))
