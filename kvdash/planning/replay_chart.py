"""The chart of hit rate against the host tier's size."""

from kvdash.web.plots import Annotation, Axis, Plot, PlotSeries
from kvdash_inference.replay.curve import Curve


def chart(curve: Curve) -> Plot:
    """The sizes rise by a near-constant factor, so they are evenly spaced, from no host tier."""
    names = {curve.enough: "Enough", curve.knee: "Knee"}
    ranked = list(enumerate(curve.points))
    return Plot(
        description=f"Hit rate against the host tier's size. {curve.advice}",
        x=Axis("Host tier", categories=[point.size for point in curve.points]),
        y=Axis("", unit="share", range=(0, min(1, 1.1 * curve.best_hit_rate))),
        traces=[PlotSeries("Hit rate", [(rank, point.hit_rate) for rank, point in ranked], style="area")],
        annotations=[
            Annotation(rank, point.hit_rate, f"{names[point]}: {point.size}")
            for rank, point in ranked
            if point in names
        ],
    )
