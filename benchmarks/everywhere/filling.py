"""An installation of a given size. The first rows are made by the product, and the rest are varied copies of them."""

import random
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from itertools import cycle, islice, product
from typing import Any

from django.conf import settings
from django.db import connection, transaction
from django.db.models import F, Model
from django.utils import timezone

from kvdash.accounts.models import Activity, Token, User
from kvdash.accounts.roles import COMMAND_LINE
from kvdash.audits.models import AlertRule, Audit, Channel, Delivery, Finding, Pair, Run
from kvdash.audits.services import runs
from kvdash.fleet.history.tiers import TIERS
from kvdash.fleet.models import Deployment, DiscoverySource, Event, Host, Replica, Sample, Series, WatchedServer
from kvdash.fleet.services.verifications import verify
from kvdash.planning.models import Check, Replay, StoredDiagnosis, StoredWarning
from kvdash.planning.services.checks import store_check
from kvdash.profiles.lookup import StoredLookup
from kvdash.profiles.models import HardwareProfile, ModelProfile, SavedMeasurement
from kvdash_inference.advice.check import check
from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.advice.search.grid import POPULAR_CARDS, POPULAR_MODELS
from support import fleet
from support.flows import save_tiny_model
from support.installation import populate

SPARE_IDS = range(4, 10)
"""In every table, the rows that may be changed and removed."""
FEW = SPARE_IDS.stop


@dataclass(frozen=True)
class Size:
    hosts: int = 2 * FEW
    deployments: int = FEW
    replicas_each: int = 1
    servers: int = FEW
    models: int = FEW
    checks: int = 100
    warnings: int = FEW
    changes: int = 100
    findings: int = FEW
    others: int = FEW
    """Of users, tokens, replays, pairs and the like."""


SIZES = {
    "small": Size(),
    "large": Size(500, 100, 10, 50, 2000, 100_000, 10_000, 100_000, 10_000, 200),
}


@transaction.atomic
def fill(size: Size, server_url: str) -> None:
    populate(server_url)
    _accounts(size)
    _planning(size)
    _fleet(size)
    _history()
    _audits(size)


def grow(model: type[Model], total: int, vary: Callable[[int], dict[str, Any]] = lambda number: {}) -> None:
    """Copies a table's rows until it has `total`. By SQL, since the ORM would encode each document anew."""
    fields = {field.attname: field for field in model._meta.concrete_fields if not field.primary_key}

    def stored(row: dict[str, Any]) -> dict[str, Any]:
        return {name: fields[name].get_db_prep_save(value, connection) for name, value in row.items()}

    originals = [stored(row) for row in model._base_manager.values(*fields)]
    numbered = islice(enumerate(cycle(originals), 1), len(originals), max(total, len(originals)))
    columns = ", ".join(f'"{field.column}"' for field in fields.values())
    connection.cursor().executemany(
        f"INSERT INTO {model._meta.db_table} ({columns}) VALUES ({', '.join(['%s'] * len(fields))})",
        (list((row | stored(vary(number))).values()) for number, row in numbered),
    )


def _dated(total: int, field: str = "created_at") -> Callable[[int], dict[str, Any]]:
    now = timezone.now()
    return lambda number: {field: now - timedelta(days=80) * (1 - number / total)}


def _named(prefix: str) -> Callable[[int], dict[str, Any]]:
    return lambda number: {"name": f"{prefix}-{number}"}


def _accounts(size: Size) -> None:
    grow(User, size.others, lambda n: {"username": f"user-{n}"})
    grow(Token, size.others, lambda n: {"name": f"script-{n}", "digest": f"{n:064}"})
    dated = _dated(size.changes)
    grow(Activity, size.changes, lambda n: dated(n) | {"actor": f"user-{n % 97}", "subject": f"model-{n % 1999}"})


def _planning(size: Size) -> None:
    for model, gpu, engine in product(POPULAR_MODELS[:5], POPULAR_CARDS[:4], ("kvdash", "vllm")):
        request = CheckRequest.from_json({"model": model, "hardware": {"gpu": gpu}, "engine": engine})
        store_check(COMMAND_LINE, request, check(request, StoredLookup()), Check.Source.API)
    dated = _dated(size.checks)
    grow(Check, size.checks, lambda n: dated(n) | {"name": f"team/model-{n % 1999}", "created_by": f"user-{n % 97}"})
    grow(StoredWarning, size.warnings, lambda n: {"name": f"team/model-{n % 1999}"})
    folder = str(save_tiny_model(settings.KVDASH_HOME / "models" / "tiny"))
    grow(ModelProfile, size.models, lambda n: {"name": f"team/model-{n}", "origin": "folder", "source": folder})
    grow(HardwareProfile, FEW, _named("card"))
    grow(SavedMeasurement, size.others, lambda n: {"setup_key": str(n)})
    grow(StoredDiagnosis, 5 * size.others)
    grow(Replay, size.others, _named("trace"))


def _fleet(size: Size) -> None:
    first = Replica.objects.earliest("pk")
    for number in range(2, 2 * FEW + 1):
        fleet.add_host(f"host-{number}", *["L4" if number % 10 == 0 else "H100-80GB"] * 8)
    grow(Host, size.hosts, _named("host"))
    Host.objects.update(machine_id=F("name"))
    # Only a host that has left can be removed.
    Host.objects.filter(pk__in=SPARE_IDS).update(has_left=True)
    now = timezone.now()
    Host.objects.update(reporting_since=now - timedelta(hours=1), reported_at=now + timedelta(hours=1))
    for number in range(3, size.deployments + 1):
        deployment = fleet.deploy(f"model-{number}", replicas=size.replicas_each, max_model_len=4096)
        deployment.replicas.exclude(pk=deployment.replicas.earliest("pk").pk).update(state=Replica.State.RUNNING)
        fleet.start(deployment)
    Replica.objects.filter(state=Replica.State.RUNNING).update(occupancy=first.occupancy, url=first.url)
    Deployment.objects.update(record_trace=True)
    grow(Event, 100 * size.deployments)
    grow(DiscoverySource, FEW, _named("source"))
    grow(WatchedServer, size.servers, lambda n: {"name": f"server-{n}", "source_key": f"llm/server-{n}", "pods": []})
    for _ in range(FEW):
        verify(COMMAND_LINE, Check.objects.get(pk=1), random_weights=True)


def _history() -> None:
    """All that is ever kept of the first deployment and the first server, and a day of hours of the others."""
    whole, now_s = list(Series.objects.all()), time.time()
    others = [Series(deployment=each) for each in Deployment.objects.served().filter(series=None)]
    others += [Series(server=each) for each in WatchedServer.objects.filter(series=None)]
    spans = [(series, tier, tier.kept_s) for series in whole for tier in TIERS]
    spans += [(series, TIERS[-1], 24 * TIERS[-1].step_s) for series in Series.objects.bulk_create(others)]
    rows = [
        {"series_id": series.pk, "step_s": tier.step_s, "start_s": tier.start_of(now_s) - age_s}
        for series, tier, span_s in spans
        for age_s in range(2 * tier.step_s + 600, span_s, tier.step_s)
    ]
    usage, known = random.Random(0).random, Sample.objects.count()
    grow(Sample, known + len(rows), lambda n: rows[n - known - 1] | {"usage": usage() / 2, "peak_usage": 0.5})


def _audits(size: Size) -> None:
    grow(Audit, FEW, _named("audit"))
    grow(AlertRule, FEW, _named("rule"))
    grow(Channel, FEW, _named("channel"))
    grow(Pair, size.others, _named("pair"))
    # The first run is the one that is read, so it should be of the whole fleet.
    whole = runs.run_now(COMMAND_LINE, Audit.objects.get(pk=1))
    runs.perform(whole.pk, timezone.now())
    Run.objects.filter(pk=1).update(**Run.objects.values("targets", "changes", "target_count").get(pk=whole.pk))
    grow(Run, size.others)
    opened, now = _dated(size.findings, "opened_at"), timezone.now()
    grow(
        Finding,
        size.findings,
        lambda n: {
            **opened(n),
            "target": f"old-{n}",
            "target_id": None,
            "resolved_at": now if n > FEW and n % 20 else None,
        },
    )
    remedy = {"summary": "Apply this.", "request": Pair.objects.get(pk=1).request}
    Finding.objects.filter(pk__in=SPARE_IDS).update(
        audit=None, target_kind="pair", target_id=F("pk"), remedies=[remedy]
    )
    grow(Delivery, size.findings, lambda n: {"state": Delivery.State.SENT})
