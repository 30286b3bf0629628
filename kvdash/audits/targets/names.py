"""The names that a channel can choose from."""

from kvdash.audits.models import Channel, Pair
from kvdash.audits.rules.target import matches
from kvdash.fleet.models import Host
from kvdash.fleet.workloads import workload_names
from kvdash.planning.models import ManifestServer


def target_names() -> list[str]:
    """One for each target, so a name that two share stands twice."""
    return [
        *workload_names(),
        *Host.objects.values_list("name", flat=True),
        *Pair.objects.values_list("name", flat=True),
        *map("/".join, ManifestServer.objects.values_list("manifest__name", "name")),
    ]


def unmatched(channel: Channel) -> list[str]:
    """The patterns that name nothing now. A mistyped one would keep the channel quiet."""
    names = target_names() if channel.only else []
    return [each for each in channel.only if not any(matches(name, [each]) for name in names)]
