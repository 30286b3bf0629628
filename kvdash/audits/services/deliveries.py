"""Sends what is queued. A message is sent at least once, and twice only if a worker dies while it sends."""

import logging
import threading
from datetime import datetime, timedelta

from django.db.models import Exists, OuterRef
from django.utils import timezone

from kvdash.audits import sending
from kvdash.audits.models import Channel, Delivery

RETRY_DELAYS_S = (10, 30, 60, 300, 900, 1800, 3600, 7200)
LEASE = timedelta(seconds=3 * sending.SEND_TIMEOUT_S)

logger = logging.getLogger(__name__)
# A service that hangs must not take every thread of a worker.
_sending = threading.Lock()


def deliver_due(now: datetime) -> None:
    if not _sending.acquire(blocking=False):
        return
    try:
        queued = Delivery.objects.filter(state=Delivery.State.QUEUED, channel__enabled=True)
        earlier = queued.filter(channel=OuterRef("channel"), topic=OuterRef("topic"), pk__lt=OuterRef("pk"))
        due = queued.filter(~Exists(earlier), next_attempt_at__lte=now)
        failing = set()
        for delivery in list(due.select_related("channel").order_by("attempts", "pk")):
            if delivery.channel_id not in failing and _claim(delivery) and not attempt(delivery):
                failing.add(delivery.channel_id)
    finally:
        _sending.release()


def attempt(delivery: Delivery, *, is_last: bool = False) -> bool:
    message = {name: getattr(delivery, name) for name in ("topic", "tone", "title", "body")}
    error = sending.send(delivery.channel.url, **message)
    if error is None:
        delivery.state, delivery.sent_at = Delivery.State.SENT, timezone.now()
        _hasten(delivery.channel)
    elif is_last or delivery.attempts >= len(RETRY_DELAYS_S):
        delivery.state = Delivery.State.FAILED
        logger.warning("A message to the channel %s was given up: %s", delivery.channel, error)
    else:
        delivery.next_attempt_at = timezone.now() + timedelta(seconds=RETRY_DELAYS_S[delivery.attempts])
    delivery.attempts, delivery.error = delivery.attempts + 1, error or ""
    changed = ("state", "sent_at", "next_attempt_at", "attempts", "error")
    # The channel may have been deleted meanwhile, and `save` would then raise.
    Delivery.objects.filter(pk=delivery.pk).update(**{name: getattr(delivery, name) for name in changed})
    return error is None


def _hasten(channel: Channel) -> None:
    """It answers again, so nothing waits hours for it. What is due within a lease may be under way."""
    now = timezone.now()
    channel.deliveries.filter(state=Delivery.State.QUEUED, next_attempt_at__gt=now + LEASE).update(next_attempt_at=now)


def _claim(delivery: Delivery) -> bool:
    unclaimed = Delivery.objects.filter(pk=delivery.pk, state=delivery.state, next_attempt_at=delivery.next_attempt_at)
    delivery.next_attempt_at = timezone.now() + LEASE
    return bool(unclaimed.update(next_attempt_at=delivery.next_attempt_at))
