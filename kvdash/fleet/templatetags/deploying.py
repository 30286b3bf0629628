from django import template

from kvdash.fleet.weights import is_bare_config
from kvdash_inference.capacity.result import CANNOT_RUN_CODE, CheckResult
from kvdash_inference.engines.registry import SIZED_ENGINES

register = template.Library()
register.filter(is_bare_config)


@register.filter
def can_start(result: CheckResult) -> bool:
    """Whether it is a check for our engine that the engine could be started on."""
    is_deployable = SIZED_ENGINES[result.engine].is_deployable
    return is_deployable and result.verdict != "refused" and not result.warns_of(CANNOT_RUN_CODE)
