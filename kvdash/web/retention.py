"""Old rows expire by the clock, and a clock can be wrong."""

from datetime import datetime, timedelta
from typing import Any, TypeVar

from django.db.models import Max, QuerySet

Time = TypeVar("Time", datetime, float)
KEPT = timedelta(days=90)


def trusted_time(rows: QuerySet[Any], field: str, now: Time, delay: Any) -> Time:
    """A clock that jumps ahead must not expire every row, so it is believed only after a delay.

    This is `delay` past the newest row that is at least so old.
    """
    settled = rows.filter(**{f"{field}__lte": now - delay})
    newest = settled.aggregate(newest=Max(field))["newest"]
    return now if newest is None else newest + delay


def expired(rows: QuerySet[Any], field: str, now: datetime) -> QuerySet[Any]:
    oldest = trusted_time(rows, field, now, timedelta(days=1)) - KEPT
    return rows.filter(**{f"{field}__lt": oldest})
