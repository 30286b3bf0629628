from django import template

from kvdash.fleet.weights import is_bare_config
from kvdash_inference.capacity.result import CANNOT_RUN_CODE, CheckResult
from kvdash_inference.engines.registry import SIZED_ENGINES

register = template.Library()
register.filter(is_bare_config)


@register.filter
def can_start(result: CheckResult) -> bool:
    """Whether it is a check for our engine that the engine could be started on."""
    # 0.1.0 stored `fits` for a model that our engine cannot run.
    is_runnable = not result.warns_of(CANNOT_RUN_CODE)
    return SIZED_ENGINES[result.engine].is_deployable and result.starts and is_runnable
