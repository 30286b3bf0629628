"""Where the marks of a hit-rate curve go, in per cent of the plot. Sizes are on a logarithmic axis."""

import math
from typing import Any

from kvdash_inference.replay.curve import Curve

_MOST_TICKS = 7


def chart(curve: Curve) -> dict[str, Any]:
    """The sizes rise by a near-constant factor, so they are evenly spaced, with no host tier at the left."""
    top_percent = 10 * math.ceil(curve.best_hit_rate * 10 + 0.2)
    last, names = len(curve.points) - 1, {curve.enough: "enough", curve.knee: "knee"}
    stride = 2 * math.ceil(last / 2 / _MOST_TICKS)
    marks = [
        {
            "point": point,
            "x": f"{100 * index / last:.2f}",
            "y": f"{100 - 10_000 * point.hit_rate / top_percent:.2f}",
            "name": names.get(point),
            "is_tick": index % stride == 0,
        }
        for index, point in enumerate(curve.points)
    ]
    levels = range(0, min(top_percent, 100) + 1, 10 if top_percent <= 60 else 20)
    return {"marks": marks, "levels": {level: f"{100 - 100 * level / top_percent:.2f}" for level in levels}}
