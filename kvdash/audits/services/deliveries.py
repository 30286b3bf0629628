"""Sends what is queued: at least once, and twice only if a worker dies while it sends."""

import logging
import threading
from collections import defaultdict, deque
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta

from django.db.models import Exists, OuterRef, Q
from django.utils import timezone

from kvdash.audits import sending
from kvdash.audits.models import Channel, Delivery

RETRY_DELAYS_S = (10, 30, 60, 300, 900, 1800, 3600, 7200)
LEASE = timedelta(minutes=1)

logger = logging.getLogger(__name__)
# A service that hangs must not take every thread of a worker.
_sending = threading.Lock()


def deliver_due(now: datetime) -> None:
    """Channels are sent to side by side, and one that fails is left until the next call."""
    if not _sending.acquire(blocking=False):
        return
    try:
        queues = _due_by_channel(now)
        while queues := [queue for queue in queues if queue]:
            claimed = [queue for queue in queues if _claim(queue[0])]
            with ThreadPoolExecutor(len(queues)) as pool:
                errors = list(pool.map(_send, [queue[0] for queue in claimed]))
            for queue, error in zip(claimed, errors, strict=True):
                _store_attempt(queue.popleft(), error)
            queues = [queue for queue, error in zip(claimed, errors, strict=True) if not error]
    finally:
        _sending.release()


def deliver_once(delivery: Delivery) -> None:
    _store_attempt(delivery, _send(delivery), is_last=True)


def _due_by_channel(now: datetime) -> list[deque[Delivery]]:
    queued = Delivery.objects.filter(state=Delivery.State.QUEUED, channel__enabled=True)
    same_topic = queued.filter(channel=OuterRef("channel"), topic=OuterRef("topic"))
    is_first = ~Exists(same_topic.filter(pk__lt=OuterRef("pk")))
    # A time further ahead than any delay was set by a clock that has since been put back.
    latest = now + timedelta(seconds=max(RETRY_DELAYS_S)) + LEASE
    is_due = Q(next_attempt_at__lte=now) | Q(next_attempt_at__gt=latest)
    due = queued.filter(is_first, is_due).select_related("channel")
    queues: defaultdict[int, deque[Delivery]] = defaultdict(deque)
    for delivery in due.order_by("attempts", "pk"):
        queues[delivery.channel_id].append(delivery)
    return list(queues.values())


def _claim(delivery: Delivery) -> bool:
    as_read = {"state": delivery.state, "next_attempt_at": delivery.next_attempt_at}
    delivery.next_attempt_at = timezone.now() + LEASE
    unclaimed = Delivery.objects.filter(pk=delivery.pk, **as_read)
    return bool(unclaimed.update(next_attempt_at=delivery.next_attempt_at))


def _send(delivery: Delivery) -> str | None:
    message = {name: getattr(delivery, name) for name in ("topic", "tone", "title", "body")}
    return sending.send(delivery.channel.url, **message)


def _store_attempt(delivery: Delivery, error: str | None, *, is_last: bool = False) -> None:
    if error is None:
        delivery.state, delivery.sent_at = Delivery.State.SENT, timezone.now()
        _hasten(delivery.channel)
    elif is_last or _is_hopeless(delivery):
        delivery.state = Delivery.State.FAILED
        logger.warning("A message to the channel %s was given up: %s", delivery.channel, error)
    else:
        delay_s = RETRY_DELAYS_S[min(delivery.attempts, len(RETRY_DELAYS_S) - 1)]
        delivery.next_attempt_at = timezone.now() + timedelta(seconds=delay_s)
    delivery.attempts, delivery.error = delivery.attempts + 1, error or ""
    changed = ("state", "sent_at", "next_attempt_at", "attempts", "error")
    # The channel may have been deleted meanwhile, and `save` would then raise.
    stored = Delivery.objects.filter(pk=delivery.pk)
    stored.update(**{name: getattr(delivery, name) for name in changed})


def _is_hopeless(delivery: Delivery) -> bool:
    """News of a finding that is still open is never given up."""
    return delivery.attempts >= len(RETRY_DELAYS_S) and not delivery.incidents.exists()


def _hasten(channel: Channel) -> None:
    """It answers again, so nothing waits hours for it. What is due in a lease may be under way."""
    now = timezone.now()
    queued = channel.deliveries.filter(state=Delivery.State.QUEUED)
    queued.filter(next_attempt_at__gt=now + LEASE).update(next_attempt_at=now)
