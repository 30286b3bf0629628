"""An admin's changes to channels."""

from itertools import count

from django.db import transaction

from kvdash.accounts.roles import Caller
from kvdash.accounts.services.activity import record
from kvdash.audits.declared.definition import read_short_name
from kvdash.audits.models import Channel, Delivery, Finding, Pair
from kvdash.audits.rules.finding import parse_severity
from kvdash.audits.rules.policy import parse_words
from kvdash.audits.rules.target import matches
from kvdash.audits.sending import read_address
from kvdash.audits.services.deliveries import attempt
from kvdash.audits.services.notifications import queue
from kvdash.audits.targets.subjects import subject_names
from kvdash.fleet.models import Host
from kvdash.web.validation import save_valid


def save_channel(
    caller: Caller,
    channel: Channel,
    *,
    url: str = "",
    name: str = "",
    least_severity: str = "warning",
    only: object = (),
    enabled: bool = True,
) -> Channel:
    """With no `url`, the stored one is kept. A new channel is told of what is open already."""
    is_new = channel.pk is None
    if url or is_new:
        channel.url, channel.service = read_address(url)
    channel.name = read_short_name(name.strip() or channel.name or _free_name(channel.service))
    channel.least_severity = parse_severity(least_severity, field="least_severity")
    channel.only, channel.enabled = list(parse_words(only, field="only")), enabled
    with transaction.atomic():
        save_valid(channel)
        record(caller, "added" if is_new else "changed", channel, channel.service)
        if is_new and enabled:
            queue(list(Finding.objects.in_state("open").exclude(announced_as="")), [channel])
    return channel


@transaction.atomic
def delete_channel(caller: Caller, channel: Channel) -> None:
    record(caller, "deleted", channel)
    channel.delete()


def send_test(caller: Caller, channel: Channel) -> Delivery:
    """At once, and only once, so that the caller learns the answer."""
    about = ", ".join(channel.only) or "everything that it watches"
    body = f"kvdash will tell this channel of alerts and findings about {about}, from {channel.least_severity} up."
    with transaction.atomic():
        record(caller, "tested", channel)
        failed = Delivery.State.FAILED
        delivery = channel.deliveries.create(topic="test", tone="info", title="kvdash test", body=body, state=failed)
    attempt(delivery, is_last=True)
    return delivery


def unmatched(channel: Channel) -> list[str]:
    """The patterns that name nothing now. They may be mistyped, and would then keep the channel quiet."""
    if not channel.only:
        return []
    names = [
        *subject_names(),
        *Host.objects.values_list("name", flat=True),
        *Pair.objects.values_list("name", flat=True),
    ]
    return [pattern for pattern in channel.only if not any(matches(name, [pattern]) for name in names)]


def _free_name(service: str) -> str:
    taken = set(Channel.objects.values_list("name", flat=True))
    return next(name for n in count(1) if (name := service if n == 1 else f"{service} {n}") not in taken)
