"""Audits the pairs and manifests of a fleet file, with no server and no database."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from kvdash.audits.declared.definition import Definition
from kvdash.audits.declared.fleet_file import DeclaredModel, FleetFile
from kvdash.audits.rules.evaluation import TargetResult, audit_target, status_of
from kvdash.audits.rules.manifests import manifest_targets
from kvdash.audits.rules.target import AuditedSetup, Target, matches
from kvdash.profiles.hardware import as_device
from kvdash_inference.advice.command_lines import model_source
from kvdash_inference.advice.lookup import BatchLookup
from kvdash_inference.advice.request import ModelReference
from kvdash_inference.capacity.shape import ModelShape
from kvdash_inference.hardware.device import Device


class FileLookup(BatchLookup):
    """The file's own profiles first. A path is relative to the file."""

    def __init__(self, fleet: FleetFile, folder: Path) -> None:
        super().__init__(folder)
        self._models = {model.name.lower(): model for model in fleet.models}
        self._cards = {card.name.lower(): as_device(card.over()) for card in fleet.hardware}

    def model(self, model: ModelReference, revision: str | None) -> ModelShape:
        if profile := self._profile(model):
            return super().model(profile.model, revision or profile.revision)
        return super().model(model, revision)

    def source(self, model: ModelReference) -> str | None:
        """What an engine would load for a profile's name."""
        return model_source(profile.model) if (profile := self._profile(model)) else None

    def device(self, name: str) -> Device:
        if profile := self._cards.get(name.lower()):
            return profile
        card = super().device(name)
        return self._cards.get(card.name.lower(), card)

    def _profile(self, model: ModelReference) -> DeclaredModel | None:
        return self._models.get(model.lower()) if isinstance(model, str) else None


@dataclass(frozen=True)
class AuditResult:
    audit: Definition
    outcomes: list[TargetResult]
    stored_manifests: tuple[str, ...] = ()
    """The audit's patterns that name no manifest of the file."""

    @property
    def skipped(self) -> list[str]:
        """What only a running kvdash can see."""
        patterns = {"deployments": self.audit.deployments, "servers": self.audit.servers}
        patterns |= {"manifests": self.stored_manifests}
        return [f"{kind} {', '.join(names)}" for kind, names in patterns.items() if names]

    @property
    def status(self) -> str:
        return "incomplete" if self.skipped else status_of(self.outcomes)

    def to_json(self) -> dict[str, Any]:
        targets = [outcome.to_json() for outcome in self.outcomes]
        return {
            "name": self.audit.name,
            "status": self.status,
            "skipped": self.skipped,
            "targets": targets,
        }


def audit_file(fleet: FleetFile, lookup: FileLookup) -> Iterator[AuditResult]:
    for audit in fleet.audits:
        results = []
        for pair in audit.pairs or ():
            read_setup = partial(AuditedSetup.of_pair, pair.request, lookup)
            target = Target("pair", pair.name, read_setup=read_setup)
            results.append(audit_target(target, audit.policy))
        for each in fleet.manifests:
            if matches(each.name, audit.manifests):
                targets = manifest_targets(each.name, each.servers, each.options, lookup)
                results += (audit_target(target, audit.policy) for target in targets)
        elsewhere = (one for one in audit.manifests if not any(matches(each.name, [one]) for each in fleet.manifests))
        yield AuditResult(audit, results, tuple(elsewhere))
