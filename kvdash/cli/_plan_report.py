"""A search's set-ups as text, one table for each engine."""

from collections.abc import Callable, Sequence

import click

from kvdash.cli._text import write_warnings, write_wrapped
from kvdash_inference.advice.search.plan import Plan, best_of_each_card
from kvdash_inference.advice.search.setup import Setup
from kvdash_inference.engines.registry import ENGINES

_SHOWN_CARDS = 8
_NOTES = (
    "Users is how many whole contexts the cache holds at the low end of its estimate. The "
    "ceiling is the predicted tokens a second, in all and for each user, while all decode with "
    "full contexts and no prompt arrives."
)
_UNPRICED = "No prices were given, so fewer and smaller cards come first. Add yours with --price L40S=1.10."


def _figure(value: float | None, decimals: int = 0) -> str:
    return "-" if value is None else f"{value:,.{decimals}f}"


_WORDS: dict[str, Callable[[Setup], str]] = {
    "Cards": lambda setup: f"{setup.gpu_count:,} × {setup.offer.device.name}" + " (owned)" * setup.is_owned,
    "Layout": lambda setup: setup.layout,
    "Cache": lambda setup: setup.result.settings["kv_cache_dtype"],
}
_FIGURES: dict[str, Callable[[Setup], str]] = {
    "Users": lambda setup: _figure(setup.users),
    "Cost/hour": lambda setup: _figure(setup.cost_per_hour, 2),
    "Ceiling": lambda setup: _figure(setup.ceiling_tokens_per_s),
    "each": lambda setup: _figure(setup.user_ceiling_tokens_per_s),
}


def write_plans(plans: Sequence[Plan], *, show_all: bool) -> None:
    demand = plans[0].demand
    click.secho(f"{demand.model} at {demand.context:,} tokens, {demand.users:,} at once", bold=True)
    for plan in plans:
        click.secho(f"\n{ENGINES[plan.engine].label(plan.engine_version)}", bold=True)
        if plan.setups:
            _write_plan(plan, plan.setups if show_all else best_of_each_card(plan.setups)[:_SHOWN_CARDS])
        else:
            write_wrapped("  ", plan.why_empty)
    if cheapest := next((plan.setups[0] for plan in plans if plan.setups), None):
        click.echo()
        write_wrapped("", _NOTES if cheapest.cost_per_hour is not None else f"{_NOTES} {_UNPRICED}")


def _write_plan(plan: Plan, shown: Sequence[Setup]) -> None:
    columns = [_column(title, show, shown, str.ljust) for title, show in _WORDS.items()]
    columns += [_column(title, show, shown, str.rjust) for title, show in _FIGURES.items()]
    for number, cells in enumerate(zip(*columns, strict=True)):
        click.secho("  " + "  ".join(cells), fg="green" if number == 1 else None)
    if len(shown) < len(plan.setups):
        click.echo(f"  {len(plan.setups) - len(shown):,} more with --all")
    write_warnings(plan.warnings)
    best = plan.setups[0]
    click.echo("\n  For the first, run" + (":" if best.replicas == 1 else f" {best.replicas:,} replicas of:"))
    click.secho(f"  {best.command}", fg="cyan")


def _column(
    title: str, show: Callable[[Setup], str], setups: Sequence[Setup], align: Callable[[str, int], str]
) -> list[str]:
    cells = [title, *map(show, setups)]
    width = max(map(len, cells))
    return [align(cell, width) for cell in cells]
