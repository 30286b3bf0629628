from django import template

from kvdash.fleet.weights import is_bare_config
from kvdash_inference.capacity.result import CheckResult

register = template.Library()
register.filter(is_bare_config)


@register.filter
def can_start(result: CheckResult) -> bool:
    """Whether it is a check for our engine that the engine could be started on."""
    cannot_run = any(warning.code == "engine_cannot_run" for warning in result.warnings)
    return result.engine == "kvdash" and result.verdict != "refused" and not cannot_run
