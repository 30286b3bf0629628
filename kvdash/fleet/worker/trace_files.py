"""Where a host keeps the traffic that its replicas record."""

from pathlib import Path

from django.conf import settings

from kvdash.fleet.models import Replica

PAST_TRACES_KEPT = 8


def make_room_for_trace(replica: Replica) -> Path:
    """Its file.

    Each is of a bounded size, so dropping old ones before a new one begins bounds the folder.
    """
    folder = settings.KVDASH_HOME / "traces"
    folder.mkdir(exist_ok=True)
    recording = Replica.objects.filter(deployment__record_trace=True).only("deployment")
    past = set(folder.glob("[0-9]*-[0-9]*.jsonl")) - {folder / _name(each) for each in recording}
    newest_first = sorted(past, key=lambda path: path.stat().st_mtime, reverse=True)
    for path in newest_first[PAST_TRACES_KEPT:]:
        path.unlink(missing_ok=True)
    return folder / _name(replica)


def _name(replica: Replica) -> str:
    return f"{replica.deployment_id}-{replica.pk}.jsonl"
