"""Wrong passwords. axes limits one name from one address; these hold where either is varied."""

from typing import Any

from axes.handlers.database import AxesDatabaseHandler
from axes.helpers import get_client_username
from axes.models import AccessAttempt
from django.conf import settings
from django.db.models import Q, Sum
from django.utils import timezone

FAILURES_AN_ADDRESS = 50
# Anyone can use this one up, so it is high, and a sign-in link is not subject to it.
FAILURES_A_NAME = 100


class Lockout(AxesDatabaseHandler):
    def is_locked(self, request: Any, credentials: dict[str, Any] | None = None) -> bool:
        recent = AccessAttempt.objects.filter(attempt_time__gte=timezone.now() - settings.AXES_COOLOFF_TIME)
        by_address, by_name = recent.aggregate(
            by_address=_failures(Q(ip_address=request.axes_ip_address)),
            by_name=_failures(Q(username=get_client_username(request, credentials))),
        ).values()
        is_spread = by_address >= FAILURES_AN_ADDRESS or by_name >= FAILURES_A_NAME
        return is_spread or super().is_locked(request, credentials)


def _failures(condition: Q) -> Sum:
    return Sum("failures_since_start", filter=condition, default=0)
