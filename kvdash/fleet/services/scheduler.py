"""Gives each deployment its replicas, and replaces those that are outdated or must move."""

from django.db.models import Count, F, Q

from kvdash.fleet.host_search import FleetState, HostSearch, HostSelection
from kvdash.fleet.models import Deployment, Event, Host, Replica
from kvdash.fleet.placement import Placement, Rejection
from kvdash.fleet.services import rollouts, unschedulable
from kvdash.fleet.services.changes import fleet_change, record_event, retire, update_state, wake

MOST_HOSTS_WOKEN = 16


def place_replicas() -> None:
    """One query, unless a deployment is changing or has too few replicas on sound hosts."""
    sound_hosts = Host.objects.reporting().filter(is_draining=False, problem="")
    counted = Deployment.objects.filter(wanted=True).alias(
        placed=Count("replicas", filter=Q(replicas__wanted=True)),
        sound=Count("replicas", filter=Q(replicas__wanted=True, replicas__host__in=sound_hosts)),
    )
    is_complete = Q(placed=F("replica_count"), sound=F("replica_count"))
    unsettled = counted.filter(~is_complete | ~Q(placement=[]) | Q(reserved_claims__isnull=False))
    if ids := list(unsettled.values_list("pk", flat=True)):
        with fleet_change():
            fleet = FleetState()
            for deployment in Deployment.objects.filter(pk__in=ids, wanted=True).order_by("pk"):
                ReplicaScheduler(deployment, fleet).place()


class ReplicaScheduler:
    """One pass over one deployment. Use it inside a `fleet_change`."""

    def __init__(self, deployment: Deployment, fleet: FleetState | None = None) -> None:
        self._deployment = deployment
        self._fleet = fleet = fleet or FleetState()
        self._sound: list[Replica] = []
        self._displaced: list[Replica] = []
        self._outdated: list[Replica] = []
        for replica in fleet.replicas_of(deployment):
            if replica.generation != deployment.generation:
                self._outdated.append(replica)
            elif replica.host.is_draining or not fleet.can_run(replica):
                self._displaced.append(replica)
            else:
                self._sound.append(replica)
        self._search = HostSearch(fleet, deployment, self._sound, self._displaced)
        self._has_changed = False

    def place(self) -> None:
        deployment = self._deployment
        self._has_changed = rollouts.finish_if_served(deployment)
        if deployment.previous_spec and (rejections := self.lasting_rejections()):
            rollouts.roll_back(deployment, unschedulable.describe(rejections))
            return
        selection = self._roll_out() if deployment.is_changing else self._search.select()
        for placement in selection.placements:
            self._occupy(placement)
        for replica in self._surplus():
            self._retire(replica)
        has_replicas = bool(self._sound or self._displaced)
        is_news = unschedulable.explain(deployment, selection.rejections, has_replicas=has_replicas)
        is_new = not (has_replicas or deployment.started_at)
        if is_new and (rejections := self.lasting_rejections()):
            unschedulable.refuse(deployment, rejections)
        elif is_news or self._has_changed:
            update_state(deployment)

    def lasting_rejections(self) -> dict[Host, Rejection] | None:
        """Why it would have too few replicas, even once the engines that are to stop have."""
        selection = self._search.select(once_vacated=True)
        placed = sum(map(self._fleet.can_run, self._sound + self._displaced))
        if placed + len(selection.placements) >= self._deployment.fewest_replicas:
            return None
        rejections = selection.rejections or {}
        undecided = [host for host, rejection in rejections.items() if rejection.is_temporary]
        for host in undecided[:MOST_HOSTS_WOKEN]:
            wake(host)
        has_no_worker = self._fleet.reporting.isdisjoint(host.pk for host in rejections)
        may_wait = undecided or (has_no_worker and not any(map(self._answers, self._outdated)))
        return None if may_wait else rejections

    def _roll_out(self) -> HostSelection:
        """New replicas start beside the old where they can.

        Else one old replica at a time makes way.
        """
        eventual = self._search.select(once_vacated=True)
        # A place that is free now is not worth a shorter context than an old replica's place gives.
        shortest = min((each.granted_tokens for each in eventual.placements), default=0)
        free_now = self._search.select().placements
        placements = [each for each in free_now if each.granted_tokens >= shortest]
        is_starting = placements or not all(replica.is_serving for replica in self._sound)
        if not is_starting and (replica := self._in_the_way(eventual.placements)):
            self._retire(replica)
            message = f"There is no room for both, so the engine on {replica.host} stops first."
            record_event(self._deployment, Event.Kind.CHANGED, message)
        return HostSelection(placements, eventual.rejections)

    def _in_the_way(self, placements: list[Placement]) -> Replica | None:
        machines = {each.host.machine for each in placements}
        if machines & self._fleet.ledger.stopping:
            return None  # The bytes that are being freed may be enough.
        devices = {device for each in placements for device in each.device_ids}
        nearby = [replica for replica in self._outdated if replica.host.machine in machines]
        return min(nearby, key=lambda each: devices.isdisjoint(each.device_ids), default=None)

    def _occupy(self, placement: Placement) -> None:
        deployment, host = self._deployment, placement.host
        for replica in self._displaced + self._outdated:
            # The ledger gave this placement its bytes, so it must not start again with its worker.
            if replica.host_id in self._fleet.silent and replica.host.machine == host.machine:
                self._retire(replica)
        replica = deployment.replicas.create(
            host=host,
            generation=deployment.generation,
            device_ids=placement.device_ids,
            smallest_device=placement.smallest_device.to_json(),
            claims=placement.claims,
        )
        self._sound.append(replica)
        self._fleet.ledger.add(replica)
        self._has_changed = True
        deployment.device_kind = placement.smallest_device.kind
        labels = [device.label for device in host.devices if device.id in placement.device_ids]
        record_event(deployment, Event.Kind.PLACED, f"Placed on {host}: {', '.join(labels)}.")
        wake(host)

    def _surplus(self) -> list[Replica]:
        """A replica that still answers goes only once its successor serves."""
        count = self._deployment.replica_count
        sound = sorted(self._sound, key=lambda replica: not replica.is_serving)
        serving = sum(replica.is_serving for replica in sound)
        answering = [replica for replica in self._displaced if self._answers(replica)]
        others = [replica for replica in self._displaced if replica not in answering]
        outdated = sorted(self._outdated, key=lambda replica: not self._answers(replica))
        outdated_kept = min(
            self._deployment.fewest_replicas - serving - len(answering),
            sum(replica.is_serving for replica in outdated),
        )
        return [
            *sound[count:],
            *answering[max(0, count - serving) :],
            *others[max(0, count - len(sound) - len(answering)) :],
            *outdated[max(0, outdated_kept) :],
        ]

    def _retire(self, replica: Replica) -> None:
        for group in (self._sound, self._displaced, self._outdated):
            group[:] = [each for each in group if each is not replica]
        retire(replica)
        self._has_changed = True

    def _answers(self, replica: Replica) -> bool:
        return replica.is_serving and self._fleet.can_run(replica)
