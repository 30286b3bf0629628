"""The metrics of whichever engine a watched server turns out to run."""

from kvdash_inference.engines.registry import ENGINES

FORMATS = {name: engine.metrics for name, engine in ENGINES.items() if engine.metrics}
WHEN_ABSENT = " ".join(each.when_absent for each in FORMATS.values())
WHEN_NOT_SERVED = " ".join(filter(None, (each.when_not_served for each in FORMATS.values())))
