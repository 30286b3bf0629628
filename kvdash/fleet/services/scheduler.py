"""Gives each deployment its replicas, and moves those whose host is silent, stopped, draining or broken."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from django.db.models import Count, F, Q

from kvdash.fleet.models import Deployment, Event, Host, Replica
from kvdash.fleet.placement import Placement, Placer, Rejection, preference
from kvdash.fleet.services.changes import fleet_change, record_event, retire, update_state, wake
from kvdash.fleet.services.unschedulable import explain, refuse

NOT_LOOKED_YET = "It has not yet looked for the model's folder."
MOST_HOSTS_WOKEN = 16
HOSTS_A_BATCH = 50


def place_replicas() -> None:
    """One query, unless some deployment lacks a replica or has one on a host in trouble."""
    sound_hosts = Host.objects.reporting().filter(is_draining=False, problem="")
    counted = Deployment.objects.filter(wanted=True).alias(
        placed=Count("replicas", filter=Q(replicas__wanted=True)),
        sound=Count("replicas", filter=Q(replicas__wanted=True, replicas__host__in=sound_hosts)),
    )
    unsettled = counted.filter(~Q(placed=F("replica_count"), sound=F("replica_count")) | ~Q(placement=[]))
    if ids := list(unsettled.values_list("pk", flat=True)):
        with fleet_change():
            scheduler = ReplicaScheduler()
            for deployment in Deployment.objects.filter(pk__in=ids, wanted=True).order_by("pk"):
                scheduler.place(deployment)


class ReplicaScheduler:
    """The hosts and what is claimed on them. It holds only within one `fleet_change`."""

    def __init__(self) -> None:
        self._hosts = Host.objects.defer("reported_devices").order_by("name").in_bulk()
        self._reporting = set(Host.objects.reporting().values_list("pk", flat=True))
        self._claimed: defaultdict[int, Counter[str]] = defaultdict(Counter)
        self._freeing: set[int] = set()
        for host_id, claims, wanted in Replica.objects.values_list("host_id", "claims", "wanted"):
            self._claimed[host_id].update(claims)
            if not wanted:
                self._freeing.add(host_id)

    def place(self, deployment: Deployment) -> None:
        replicas = list(Replica.objects.filter(deployment=deployment, wanted=True).order_by("pk"))
        self._read_devices(self._hosts[replica.host_id] for replica in replicas)
        displaced = [each for each in replicas if self._hosts[each.host_id].is_draining or not self._can_run(each)]
        sound = [replica for replica in replicas if replica not in displaced]
        hosts = [self._hosts[deployment.host_id]] if deployment.host_id else list(self._hosts.values())
        placer = Placer(deployment, deployment.device_kind or _device_kind(deployment, hosts))
        rejections: dict[Host, Rejection] | None = None
        while len(sound) < deployment.replica_count and rejections is None:
            found = self._find(placer, hosts, sound, displaced)
            if isinstance(found, Placement):
                sound.append(self._occupy(deployment, found))
            else:
                rejections = found
        surplus = self._surplus(deployment, sound, displaced)
        for replica in surplus:
            retire(replica)
        has_changed = explain(deployment, rejections, has_replicas=bool(sound or displaced))
        if rejections and not deployment.device_kind and not self._may_pass(rejections):
            refuse(deployment, rejections)
        elif has_changed or surplus or len(sound) + len(displaced) > len(replicas):
            update_state(deployment)

    def _can_run(self, replica: Replica) -> bool:
        working = {device.id for device in self._hosts[replica.host_id].offered_devices if not device.lost}
        return replica.host_id in self._reporting and working.issuperset(replica.device_ids)

    def _find(
        self, placer: Placer, hosts: list[Host], sound: list[Replica], displaced: list[Replica]
    ) -> Placement | dict[Host, Rejection]:
        left_behind = [self._hosts[replica.host_id] for replica in displaced]
        unsteady: set[int] = set()
        if any(host.pk not in self._reporting and not host.has_left for host in left_behind):
            unsteady = self._reporting - set(Host.objects.steady().values_list("pk", flat=True))
        closed = {host: self._why_closed(host, placer.deployment.folder, unsteady) for host in hosts}
        outcomes = self._survey(placer, [host for host in hosts if not closed[host]])
        if placements := [outcome for outcome in outcomes.values() if isinstance(outcome, Placement)]:
            siblings = Counter(replica.host_id for replica in sound)
            return min(
                placements,
                key=lambda placement: (preference(placement)[0], siblings[placement.host.pk], preference(placement)),
            )
        rejections = {host: outcomes.get(host) or Rejection(reason) for host, reason in closed.items()}
        return {host: rejection for host, rejection in rejections.items() if isinstance(rejection, Rejection)}

    def _survey(self, placer: Placer, hosts: list[Host]) -> dict[Host, Placement | Rejection]:
        """The emptiest hosts first, a batch at a time, until one has a place that no other could better."""
        hosts = sorted(hosts, key=lambda host: self._claimed[host.pk].total())
        outcomes: dict[Host, Placement | Rejection] = {}
        for first in range(0, len(hosts), HOSTS_A_BATCH):
            batch = hosts[first : first + HOSTS_A_BATCH]
            self._read_devices(batch)
            outcomes |= {host: placer.on(host, self._claimed[host.pk]) for host in batch}
            if any(isinstance(each, Placement) and placer.grants_the_most(each) for each in outcomes.values()):
                break
        return outcomes

    def _read_devices(self, hosts: Iterable[Host]) -> None:
        unread = Host.objects.filter(pk__in=[host.pk for host in hosts if host.get_deferred_fields()])
        for pk, devices in unread.values_list("pk", "reported_devices"):
            self._hosts[pk].reported_devices = devices

    def _why_closed(self, host: Host, folder: str, unsteady: set[int]) -> str:
        if host.pk not in self._reporting:
            return "Its worker is stopped." if host.has_left else "Its worker has gone silent."
        if host.pk in unsteady:
            return "It has only just begun to report."
        if host.problem or host.is_draining:
            return host.problem or "It is draining."
        if folder and not host.folders.get(folder):
            return f"It has no safetensors at {folder}." if folder in host.folders else NOT_LOOKED_YET
        return ""

    def _occupy(self, deployment: Deployment, placement: Placement) -> Replica:
        self._claimed[placement.host.pk].update(placement.claims)
        deployment.device_kind = placement.smallest_device.kind
        labels = ", ".join(device.label for device in placement.host.devices if device.id in placement.device_ids)
        record_event(deployment, Event.Kind.PLACED, f"Placed on {placement.host}: {labels}.")
        wake(placement.host)
        return deployment.replicas.create(
            host=placement.host,
            device_ids=placement.device_ids,
            smallest_device=placement.smallest_device.to_json(),
            claims=placement.claims,
        )

    def _surplus(self, deployment: Deployment, sound: list[Replica], displaced: list[Replica]) -> list[Replica]:
        """A replica that still answers on a draining host goes only once its successor serves."""
        count = deployment.replica_count
        sound = sorted(sound, key=lambda replica: not replica.is_serving)
        answering = [replica for replica in displaced if replica.is_serving and self._can_run(replica)]
        answering_kept = max(0, count - sum(replica.is_serving for replica in sound))
        others = [replica for replica in displaced if replica not in answering]
        others_kept = max(0, count - len(sound) - len(answering))
        return sound[count:] + answering[answering_kept:] + others[others_kept:]

    def _may_pass(self, rejections: dict[Host, Rejection]) -> bool:
        """Whether waiting may help: no worker is there yet, one has yet to answer, or an engine is on its way out."""
        unasked = [host for host, rejection in rejections.items() if rejection.reason == NOT_LOOKED_YET]
        for host in unasked[:MOST_HOSTS_WOKEN]:
            wake(host)
        present = {host.pk: rejection for host, rejection in rejections.items() if host.pk in self._reporting}
        is_freeing = any(pk in self._freeing and not rejection.refusal for pk, rejection in present.items())
        return bool(unasked) or not present or is_freeing


def _device_kind(deployment: Deployment, hosts: list[Host]) -> str:
    """The CPU is used when it is named, or when there is no GPU at all, not even a lost one."""
    if deployment.devices:
        return "cpu" if deployment.devices == ["cpu"] else "cuda"
    return "cuda" if deployment.card or any(host.gpu_count for host in hosts) else "cpu"
