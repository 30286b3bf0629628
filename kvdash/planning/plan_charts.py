"""A search's charts: cost against speed, latency against load, and context against users."""

from collections.abc import Sequence
from math import inf

from kvdash.web.plots import Annotation, Axis, Plot, PlotSeries
from kvdash_inference.advice.search.load_curve import LoadCurve
from kvdash_inference.advice.search.setup import Setup
from kvdash_inference.capacity.latency import format_figure

_DEAREST_SHOWN, _MOST_POINTS = 8, 60


def cost_chart(setups: Sequence[Setup], recommended: Setup) -> Plot | None:
    """On the frontier, no other set-up is both faster and as cheap. Without prices, cards count."""
    alike = [setup for setup in setups if setup.order.is_unpriced == recommended.order.is_unpriced]
    dearest = _DEAREST_SHOWN * _cost(alike[0])
    shown = [setup for setup in alike if _cost(setup) <= dearest][:_MOST_POINTS]
    points = [point for point in map(_cost_point, shown) if point[0]]
    frontier: list[tuple[float, float, str]] = []
    for point in sorted(points, key=lambda point: (point[1], -point[0])):
        if not frontier or point[0] > frontier[-1][0]:
            frontier.append(point)
    if not frontier:
        return None
    cost_label = "Cost of a million tokens" if recommended.served else "Cost an hour"
    speed, cost, _ = _cost_point(recommended)
    steps = (f"{name} at {format_figure(speed)} tokens a second" for speed, _, name in frontier)
    return Plot(
        description=f"The frontier, cheapest first: {'; '.join(steps)}.",
        x=Axis("Tokens a second for each user"),
        y=Axis("Cards" if recommended.order.is_unpriced else cost_label, scale="log" if frontier[0][1] else "linear"),
        traces=[
            PlotSeries("Frontier", frontier, style="thick"),
            PlotSeries("Others", [point for point in points if point not in frontier], color=2, style="scatter"),
        ],
        annotations=[Annotation(speed, cost, recommended.cards)] if speed else [],
    )


def _cost(setup: Setup) -> float:
    cost = setup.cost_per_million_tokens if setup.served else setup.cost_per_hour
    return setup.gpu_count if cost is None else cost


def _cost_point(setup: Setup) -> tuple[float, float, str]:
    name = f"{setup.cards}, {setup.layout}, {setup.cache_dtype}"
    return round(setup.user_tokens_per_s or 0, 1), _cost(setup), name


def load_chart(setup: Setup, curve: LoadCurve) -> Plot:
    """Each limit is a dashed line in the colour of its latency."""
    limits, knee, rates = setup.demand.limits, curve.knee, [point.requests_s for point in curve.points]
    traces = []
    for color, (name, field) in enumerate((("TTFT", "ttft_ms"), ("TPOT", "tpot_ms")), 1):
        points = [(point.requests_s, getattr(point, field) or None) for point in curve.points]
        traces.append(PlotSeries(f"{limits.statistic} {name}", points, color))
        if (limit_ms := getattr(limits, field)) < inf:
            traces.append(PlotSeries(f"{name} limit", [(rates[0], limit_ms), (rates[-1], limit_ms)], color, "dashed"))
    marks = [Annotation(setup.served.requests_s, label="Asked")] if setup.served else []
    marks += [Annotation(knee.requests_s, knee.ttft_ms, "Knee")] if knee else []
    first, last = curve.points[0], curve.points[-1]
    ends = (f"{format_figure(each.ttft_ms)} ms at {format_figure(each.requests_s)}" for each in (first, last))
    return Plot(
        description=f"TTFT goes from {' to '.join(ends)} requests a second.",
        x=Axis("Requests a second"),
        y=Axis("Latency, ms", scale="log"),
        traces=traces,
        annotations=marks,
    )


def reach_chart(setups: Sequence[Setup], users: int, context: int) -> Plot:
    """A line for each set-up, and a mark at the demand."""
    traces = [_trace(setup, rank) for rank, setup in enumerate(setups, 1)]
    return Plot(
        description=" ".join(map(_describe, traces)),
        x=Axis("Users at once", scale="log"),
        y=Axis("Longest context", scale="log"),
        traces=traces,
        annotations=[Annotation(users, context, "Asked")],
    )


def _trace(setup: Setup, rank: int) -> PlotSeries:
    """Lines often lie on each other, and the best must still show."""
    return PlotSeries(setup.cards, setup.reach(), color=rank, style="thick" if rank == 1 else "line")


def _describe(trace: PlotSeries) -> str:
    ends = (f"{point[1]:,} tokens for {point[0]:,}" for point in (trace.points[0], trace.points[-1]))
    return f"{trace.label}: from {' to '.join(ends)} users."
