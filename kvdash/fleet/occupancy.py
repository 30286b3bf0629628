"""A replica's occupancy is stored as the engine counts it.

Shares are worked out when it is shown.
"""

from typing import Any

from kvdash.fleet.history.readings import read_occupancy


def with_shares(occupancy: dict[str, Any]) -> dict[str, Any]:
    shown = {name: figure for name, figure in occupancy.items() if name != "request_counters"}
    return shown | read_occupancy(occupancy).figures()
