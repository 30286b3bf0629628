"""The bytes that have been promised on each machine, whichever of its workers promised them."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

from kvdash.fleet.models import Deployment, Host, Replica

ByMachine = dict[str, Counter[str]]
"""For each machine, the bytes by device."""


class _Claim(NamedTuple):
    deployment_id: int
    host_id: int
    generation: int
    wanted: bool
    claims: Mapping[str, int]


class Ledger:
    """Read in two queries. It is true only within one `fleet_change`."""

    def __init__(self, hosts: Mapping[int, Host], silent: Collection[int]) -> None:
        self._machines = {pk: host.machine for pk, host in hosts.items()}
        self._silent = silent
        self._claims: defaultdict[str, list[_Claim]] = defaultdict(list)
        self._reserved: defaultdict[str, list[tuple[int, Mapping[str, int]]]] = defaultdict(list)
        self._involved: defaultdict[int, set[str]] = defaultdict(set)
        self._totals: ByMachine = {}
        self.stopping: set[str] = set()
        """The machines on which an engine is finishing its requests."""
        for row in Replica.objects.values_list(*_Claim._fields):
            self._enter(_Claim(*row))
        changing = Deployment.objects.filter(reserved_claims__isnull=False)
        for deployment_id, reserved in changing.values_list("pk", "reserved_claims"):
            for host_id, claims in reserved or ():
                if machine := self._machines.get(host_id):
                    self._reserved[machine].append((deployment_id, claims))
                    self._involved[deployment_id].add(machine)

    def add(self, replica: Replica) -> None:
        self._enter(_Claim(*(getattr(replica, name) for name in _Claim._fields)))

    def seen_by(self, deployment: Deployment, *, once_vacated: bool) -> ByMachine:
        """What stands in the way of its next replica.

        `once_vacated` leaves out the engines that are stopping, and its own outdated ones.
        """
        for machine in self._machines.values():
            if machine not in self._totals:
                self._totals[machine] = self._total(machine)
        special = self._involved[deployment.pk] | (self.stopping if once_vacated else set())
        own_view = {each: self._total(each, deployment, once_vacated) for each in special}
        return self._totals | own_view

    def _enter(self, claim: _Claim) -> None:
        machine = self._machines[claim.host_id]
        if not claim.wanted and claim.host_id in self._silent:
            return  # If its engine still runs, the machine's other workers measure it.
        self._claims[machine].append(claim)
        self._involved[claim.deployment_id].add(machine)
        self._totals.pop(machine, None)
        if not claim.wanted:
            self.stopping.add(machine)

    def _total(
        self,
        machine: str,
        viewer: Deployment | None = None,
        once_vacated: bool = False,
    ) -> Counter[str]:
        total: Counter[str] = Counter()
        for claim in self._claims[machine]:
            if viewer is None or not self._gives_way(claim, viewer, once_vacated):
                total.update(claim.claims)
        for deployment_id in {owner for owner, _ in self._reserved[machine]}:
            if viewer is None or deployment_id != viewer.pk:
                total.update(self._unused_reserve(machine, deployment_id))
        return total

    def _gives_way(self, claim: _Claim, viewer: Deployment, once_vacated: bool) -> bool:
        is_own = claim.deployment_id == viewer.pk
        if is_own and claim.host_id in self._silent:
            return True  # Its successor may need the same device, through another worker.
        is_outdated = is_own and claim.generation != viewer.generation
        return once_vacated and (is_outdated or not claim.wanted)

    def _unused_reserve(self, machine: str, deployment_id: int) -> Counter[str]:
        """What a deployment held before its change, beyond what its engines hold now."""
        unused: Counter[str] = Counter()
        for owner, claims in self._reserved[machine]:
            if owner == deployment_id:
                unused.update(claims)
        for claim in self._claims[machine]:
            if claim.deployment_id == deployment_id and claim.wanted:
                unused.subtract(claim.claims)
        return +unused
