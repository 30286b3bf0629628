"""Tells an engine that is frozen or stuck from one that is only idle or slow."""

from dataclasses import dataclass
from typing import Any

EngineEvent = dict[str, Any]

SILENT_AFTER_S = 30
STUCK_AFTER_S = 15 * 60
# After a longer gap it was the worker that stood still, perhaps with its whole machine.
LONGEST_GAP_S = 5


@dataclass(frozen=True)
class Watchdog:
    """An engine that serves repeats its occupancy while nothing changes.

    One that starts speaks only of headway.
    """

    taken_at_s: float
    last_event: EngineEvent | None = None
    silent_s: float = 0
    unchanged_s: float = 0

    def after(self, last_event: EngineEvent | None, now_s: float) -> "Watchdog":
        passed_s = min(now_s - self.taken_at_s, LONGEST_GAP_S)
        silent_s = self.silent_s + passed_s if last_event is self.last_event else 0
        unchanged_s = self.unchanged_s + passed_s if last_event == self.last_event else 0
        return Watchdog(now_s, last_event, silent_s, unchanged_s)

    @property
    def trouble(self) -> str | None:
        event = self.last_event or {"event": "progress"}
        is_starting = event["event"] == "progress"
        if not is_starting and self.silent_s >= SILENT_AFTER_S:
            return f"The engine said nothing for {SILENT_AFTER_S} s, and was killed."
        has_work = is_starting or event.get("running") or event.get("waiting")
        if has_work and self.unchanged_s >= STUCK_AFTER_S:
            work = "its start" if is_starting else "its requests"
            minutes = STUCK_AFTER_S // 60
            return f"The engine made no headway with {work} for {minutes} minutes, and was killed."
        return None
