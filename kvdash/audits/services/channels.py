"""An admin's changes to channels."""

from itertools import chain, count

from django.db import transaction
from django.urls import reverse

from kvdash.accounts.roles import Caller
from kvdash.accounts.services.activity import record
from kvdash.audits.declared.definition import read_short_name
from kvdash.audits.models import Channel, Delivery
from kvdash.audits.rules.finding import parse_severity
from kvdash.audits.rules.policy import parse_words
from kvdash.audits.sending import read_address
from kvdash.audits.services.deliveries import deliver_once
from kvdash.audits.services.notifications import catch_up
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
    site_url: str = "",
) -> Channel:
    """With no `url`, the stored one is kept. The channel is told of what it has missed."""
    address = read_address(url) if url or channel.pk is None else None
    with transaction.atomic():
        action = "changed" if channel.pk else "added"
        if channel.pk:
            channel.refresh_from_db()
        former_url = channel.url
        channel.url, channel.service = address or (channel.url, channel.service)
        channel.name = read_short_name(name.strip() or channel.name or _free_name(channel.service))
        channel.least_severity = parse_severity(least_severity, field="least_severity")
        channel.only, channel.enabled = list(parse_words(only, field="only")), enabled
        channel.site_url = site_url or channel.site_url
        save_valid(channel)
        record(caller, action, channel, channel.service)
        if channel.url != former_url:
            # The new address has heard nothing. What is still queued will reach it.
            channel.incidents.exclude(delivery__state=Delivery.State.QUEUED).delete()
        catch_up(channel)
    return channel


@transaction.atomic
def delete_channel(caller: Caller, channel: Channel) -> None:
    record(caller, "deleted", channel)
    channel.delete()


def send_test(caller: Caller, channel: Channel) -> Delivery:
    """At once, and only once, so that the caller learns the answer."""
    about = ", ".join(channel.only) or "everything that it watches"
    body = (
        f"kvdash will tell this channel of alerts and findings about {about}, "
        f"from {channel.least_severity} up.\n{channel.link(reverse('audits:findings'))}"
    )
    with transaction.atomic():
        record(caller, "tested", channel)
        # It is stored as failed, so that no worker takes it from the queue meanwhile.
        delivery = channel.deliveries.create(
            topic="test", tone="info", title="kvdash test", body=body, state=Delivery.State.FAILED
        )
    deliver_once(delivery)
    return delivery


def _free_name(service: str) -> str:
    taken = set(Channel.objects.values_list("name", flat=True))
    names = chain([service], (f"{service} {number}" for number in count(2)))
    return next(name for name in names if name not in taken)
