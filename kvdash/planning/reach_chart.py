"""The chart of longest context against users."""

from collections.abc import Sequence

from kvdash.web.plots import Annotation, Axis, Plot, PlotSeries
from kvdash_inference.advice.search.setup import Setup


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
    label = f"{setup.gpu_count:,} × {setup.offer.device.name}"
    return PlotSeries(label, setup.reach(), color=rank, style="thick" if rank == 1 else "line")


def _describe(trace: PlotSeries) -> str:
    ends = (f"{point[1]:,} tokens for {point[0]:,}" for point in (trace.points[0], trace.points[-1]))
    return f"{trace.label}: from {' to '.join(ends)} users."
