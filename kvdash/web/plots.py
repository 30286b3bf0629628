"""A chart as data, for `components/plot.html` and `static/js/plot.js`, which uses uPlot."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Literal


@dataclass(frozen=True)
class Axis:
    label: str
    scale: Literal["linear", "log", "time"] = "linear"
    """A logarithmic axis is ruled at powers of two. Times are seconds since 1970."""
    unit: Literal["count", "share"] = "count"
    range: tuple[float, float] | None = None
    """Left out, it holds every point and annotation."""
    categories: Sequence[str] = ()
    """What 0, 1, 2 and so on are called, for values that are evenly spaced by rank."""


@dataclass(frozen=True)
class PlotSeries:
    label: str
    points: Sequence[tuple[float, float | None] | tuple[float, float, str]]
    """x, y, and optionally what the point is called. A y of None breaks the line."""
    color: int = 1
    """One of the theme's six."""
    style: Literal["line", "thick", "dashed", "area", "bars", "scatter"] = "line"


@dataclass(frozen=True)
class Annotation:
    """A ring around a point, or without `y` a line across the chart, as for an event in time."""

    x: float
    y: float | None = None
    label: str = ""
    tone: Literal["text", "warn", "bad"] = "text"


@dataclass(frozen=True)
class Plot:
    description: str
    """What it shows, for someone who cannot see it."""
    x: Axis
    y: Axis
    traces: Sequence[PlotSeries]
    annotations: Sequence[Annotation] = ()
    height: int = 300

    def to_json(self) -> str:
        return json.dumps(asdict(self))
