"""A service's pods, with what each answered, as one watched server."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any

from kvdash.fleet.discovery.capacity import ServiceCapacity
from kvdash.fleet.discovery.pods import FoundPod, PodStatus
from kvdash.fleet.history.readings import combine
from kvdash.fleet.models import WatchedServer
from kvdash.fleet.watching.scraping import Scrape
from kvdash_inference.errors import InputError
from kvdash_inference.metrics.facts import Facts
from kvdash_inference.metrics.reading import Reading

# A large model is downloaded, loaded and compiled before its server answers.
STARTS_WITHIN_S = 30 * 60
# A rollout excuses a silence only of a service that answered until shortly before it.
ANSWERED_WITHIN = timedelta(minutes=2)


@dataclass(frozen=True)
class ObservedPod:
    found: FoundPod
    scrape: Scrape | None
    status: PodStatus


def observe(pod: FoundPod, answer: Scrape | InputError, before: PodStatus | None, now_s: float) -> ObservedPod:
    status = PodStatus(id=pod.id, name=pod.name, revision=pod.revision, state="stopping")
    if isinstance(answer, InputError):
        is_new = (before is None or before.state == "starting") and now_s - pod.created_s < STARTS_WITHIN_S
        # One on a lost node is deleted, but stays, and a StatefulSet does not replace it.
        if not pod.is_stopping or (before and before.state == "failed"):
            problem = f"Kubernetes reports {pod.failure}." if pod.failure else str(answer)
            status = replace(status, state="starting" if is_new and not pod.failure else "failed", problem=problem)
        return ObservedPod(pod, None, status)
    described = asdict(answer.described) if answer.described else before and before.described
    tokens = (Facts(**described or {}) | answer.facts).kv_tokens
    whole = combine(answer.readings)
    status = replace(
        status,
        state="stopping" if pod.is_stopping else "online",
        usage=whole.usage,
        running=whole.running,
        waiting=whole.waiting,
        kv_tokens=tokens and tokens * len(answer.readings),
        described=described or None,
    )
    return ObservedPod(pod, answer, status)


def readings_of(pod: FoundPod, scrape: Scrape) -> list[Reading]:
    """A pod that takes over another's name in a rollout is a new engine, and no restart."""
    replica = f"{pod.name}/{pod.revision}"
    return [replace(each, engine=f"{replica}/{each.engine}", replica=replica) for each in scrape.readings]


@dataclass(frozen=True)
class ObservedService:
    pods: Sequence[ObservedPod]

    @cached_property
    def readings(self) -> list[Reading]:
        """A stopping pod counts while it finishes its requests."""
        return [reading for pod in self.pods if pod.scrape for reading in readings_of(pod.found, pod.scrape)]

    @property
    def revisions(self) -> list[str]:
        return sorted({pod.found.revision for pod in self.pods if not pod.found.is_stopping})

    @property
    def is_server(self) -> bool:
        """A pod whose command cannot be read may be a training job or a router, until it answers."""
        return bool(self.readings) or any("error" not in (pod.found.declared or {}) for pod in self.pods)

    @property
    def is_settled(self) -> bool:
        return bool(self._in("online")) and not self._in("stopping")

    @property
    def is_starting_pods(self) -> bool:
        return bool(self._in("starting"))

    def capacity(self) -> ServiceCapacity:
        """Of the pods that are online. There must be one."""
        tokens = [pod.status.kv_tokens for pod in self._in("online")]
        total = sum(filter(None, tokens)) if all(tokens) else None
        return ServiceCapacity(self.revisions, len(tokens), total, _setup(self._smallest))

    def columns(self, server: WatchedServer, now: datetime, *, is_rolling_out: bool) -> dict[str, Any]:
        """Its facts and its spec come from one pod, so that they agree during a rollout too."""
        pods = [vars(pod.status) for pod in self.pods]
        if not self.readings:
            return {"pods": pods, "problem": self._problem(server, now, is_rolling_out)}
        smallest = self._smallest
        assert smallest.scrape
        return {
            "pods": pods,
            "problem": "",
            "scraped_at": now,
            "engine": smallest.scrape.engine,
            "engines": [vars(reading) for reading in self.readings],
            "metrics_facts": asdict(smallest.scrape.facts),
            "described_facts": smallest.status.described or {},
            "declared": smallest.found.declared,
        }

    @property
    def _smallest(self) -> ObservedPod:
        answering = self._in("online") or [pod for pod in self.pods if pod.scrape]
        return min(answering, key=lambda pod: (pod.status.kv_tokens or float("inf"), -pod.found.created_s))

    def _in(self, state: str) -> list[ObservedPod]:
        return [pod for pod in self.pods if pod.status.state == state]

    def _problem(self, server: WatchedServer, now: datetime, is_rolling_out: bool) -> str:
        """A first start, a start from no pods and a rollout are no outage. Pods that were lost are."""
        has_just_answered = server.scraped_at is not None and now - server.scraped_at < ANSWERED_WITHIN
        is_expected = server.state in ("starting", "stopped") or (is_rolling_out and has_just_answered)
        silent = [*self._in("failed"), *self._in("starting")]
        if is_expected and silent:
            # Prometheus does not know that a pod of an earlier revision is being stopped.
            newest = max(silent, key=lambda pod: pod.found.created_s).found.revision
            silent = [pod for pod in self._in("failed") if pod.found.revision == newest]
        if not silent:
            return ""
        return f"None of its pods answers. {silent[0].status.name}: {silent[0].status.problem}"


def _setup(pod: ObservedPod) -> dict[str, Any]:
    assert pod.scrape
    facts, declared = Facts(**pod.status.described or {}) | pod.scrape.facts, pod.found.declared or {}
    named = {
        "version": facts.version or declared.get("engine_version"),
        "model": declared.get("model") or facts.model or facts.served_name,
        "card": declared.get("gpu"),
    }
    setup = named | facts.settings | declared.get("settings", {})
    return {name: value for name, value in setup.items() if value is not None}
