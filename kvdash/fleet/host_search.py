"""Which hosts a deployment's missing replicas would go to.

This reads the database and writes nothing.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import cast

from kvdash.fleet.claims import ByMachine, Ledger
from kvdash.fleet.devices import CPU
from kvdash.fleet.models import Deployment, Host, Replica
from kvdash.fleet.placement import Placement, Placer, Rejection

HOSTS_A_BATCH = 50


class FleetState:
    """The hosts and what is claimed on them. It is true only within one `fleet_change`."""

    def __init__(self) -> None:
        self.hosts = Host.objects.defer("reported_devices").order_by("name").in_bulk()
        self.reporting = set(Host.objects.reporting().values_list("pk", flat=True))
        self.silent = set(Host.objects.silent().values_list("pk", flat=True))
        self.ledger = Ledger(self.hosts, self.silent)

    def read_devices(self, hosts: Iterable[Host]) -> None:
        """Devices are most of a host's row, so they are read only where they are looked at."""
        unread = [host.pk for host in hosts if host.get_deferred_fields()]
        for pk, devices in Host.objects.filter(pk__in=unread).values_list("pk", "reported_devices"):
            self.hosts[pk].reported_devices = devices

    def replicas_of(self, deployment: Deployment) -> list[Replica]:
        """The wanted ones, oldest first."""
        replicas = list(Replica.objects.filter(deployment=deployment, wanted=True).order_by("pk"))
        for replica in replicas:
            replica.host = self.hosts[replica.host_id]
        self.read_devices(replica.host for replica in replicas)
        return replicas

    def can_run(self, replica: Replica) -> bool:
        working = {device.id for device in replica.host.working_devices}
        return replica.host_id in self.reporting and working.issuperset(replica.device_ids)


@dataclass
class HostSelection:
    placements: list[Placement] = field(default_factory=list)
    rejections: dict[Host, Rejection] | None = None
    """Why each host cannot take the next replica, if there are too few placements."""


class HostSearch:
    """For one deployment, whose `sound` replicas stay and whose `displaced` ones must move."""

    def __init__(
        self,
        fleet: FleetState,
        deployment: Deployment,
        sound: Sequence[Replica],
        displaced: Sequence[Replica],
    ) -> None:
        self._fleet, self._deployment, self._sound = fleet, deployment, list(sound)
        pinned = deployment.host_id
        hosts = [fleet.hosts[pinned]] if pinned else list(fleet.hosts.values())
        self._placer = Placer(deployment, _device_kind(deployment, hosts))
        self._unsteady: set[int] = set()
        if any(each.host_id in fleet.silent and not each.host.has_left for each in displaced):
            steady = Host.objects.steady().values_list("pk", flat=True)
            self._unsteady = fleet.reporting - set(steady)
        self._closed = {host: self._why_closed(host) for host in hosts}

    def select(self, *, once_vacated: bool = False) -> HostSelection:
        """`once_vacated`: as if the stopping engines and its own outdated ones had exited."""
        selection = HostSelection()
        siblings = Counter(replica.host_id for replica in self._sound)
        claimed = self._fleet.ledger.seen_by(self._deployment, once_vacated=once_vacated)
        for _ in range(self._deployment.replica_count - len(self._sound)):
            outcomes = self._survey(claimed)
            placements = [each for each in outcomes.values() if isinstance(each, Placement)]
            if not placements:
                selection.rejections = cast(dict[Host, Rejection], self._closed | outcomes)
                break
            best = min(placements, key=lambda each: each.preference(siblings[each.host.pk]))
            selection.placements.append(best)
            siblings[best.host.pk] += 1
            claimed[best.host.machine] = claimed[best.host.machine] + Counter(best.claims)
        return selection

    def _survey(self, claimed: ByMachine) -> dict[Host, Placement | Rejection]:
        """The emptiest hosts first, a batch at a time, until one grants all that any could."""
        hosts = [host for host, rejection in self._closed.items() if rejection is None]
        hosts.sort(key=lambda host: claimed[host.machine].total())
        outcomes: dict[Host, Placement | Rejection] = {}
        for first in range(0, len(hosts), HOSTS_A_BATCH):
            batch = hosts[first : first + HOSTS_A_BATCH]
            self._fleet.read_devices(batch)
            outcomes |= {host: self._placer.on(host, claimed[host.machine]) for host in batch}
            placements = (each for each in outcomes.values() if isinstance(each, Placement))
            if any(map(self._placer.grants_the_most, placements)):
                break
        return outcomes

    def _why_closed(self, host: Host) -> Rejection | None:
        folder = self._deployment.folder
        if host.pk not in self._fleet.reporting:
            return Rejection(f"Its worker {'is stopped' if host.has_left else 'has gone silent'}.")
        if host.pk in self._unsteady:
            return Rejection("It has only just begun to report.", is_temporary=True)
        if host.problem or host.is_draining:
            return Rejection(host.problem or "It is draining.")
        if folder and folder not in host.folders:
            return Rejection("It has not yet looked for the model's folder.", is_temporary=True)
        if folder and not host.folders[folder]:
            return Rejection(f"It has no safetensors at {folder}.")
        return None


def _device_kind(deployment: Deployment, hosts: list[Host]) -> str:
    """The CPU is used when it is named, or when there is no GPU at all, not even a lost one."""
    if deployment.devices == [CPU]:
        return "cpu"
    if deployment.devices or deployment.card:
        return "cuda"
    return deployment.device_kind or ("cuda" if any(host.gpu_count for host in hosts) else "cpu")
