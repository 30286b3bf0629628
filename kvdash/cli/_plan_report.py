"""A search's set-ups as text, one table for each engine."""

from collections.abc import Callable, Sequence

import click

from kvdash.cli._text import write_warnings, write_wrapped
from kvdash_inference.advice.search.answer import Plan
from kvdash_inference.advice.search.setup import Setup, best_of_each_card
from kvdash_inference.capacity.latency import format_figure
from kvdash_inference.engines.registry import ENGINES

_SHOWN_ROWS = 8
_USERS_NOTE = (
    "The Users column counts the whole contexts that the cache holds, at the low end of its estimate. "
    "The ceiling is the predicted tokens a second, in all and for each user, while all decode with "
    "full contexts and no prompt arrives."
)
_TRAFFIC_NOTE = (
    "TTFT and TPOT are predictions in ms, at the {statistic}. The last cost is that of a million "
    "output tokens. The commands take requests of up to {context:,} tokens; for longer ones, give --context."
)
_UNPRICED = "No prices were given, so fewer and smaller cards come first. Add yours with --price L40S=1.10."


def _figure(value: float | None, decimals: int = 0) -> str:
    return "-" if value is None else f"{value:,.{decimals}f}"


def _predicted(value: float | None) -> str:
    return "-" if value is None else format_figure(value)


_Columns = dict[str, Callable[[Setup], str]]

_WORDS: _Columns = {
    "Cards": lambda setup: setup.cards + " (owned)" * setup.is_owned,
    "Layout": lambda setup: setup.layout,
    "Cache": lambda setup: setup.cache_dtype,
}
_USERS_FIGURES: _Columns = {
    "Users": lambda setup: _figure(setup.users),
    "Cost/hour": lambda setup: _figure(setup.cost_per_hour, 2),
    "Ceiling": lambda setup: _figure(setup.ceiling_tokens_per_s),
    "each": lambda setup: _figure(setup.user_ceiling_tokens_per_s),
}
_TRAFFIC_FIGURES: _Columns = {
    "TTFT": lambda setup: _predicted(setup.ttft_ms),
    "TPOT": lambda setup: _predicted(setup.tpot_ms),
    "Cost/hour": lambda setup: _figure(setup.cost_per_hour, 2),
    "Cost/M tokens": lambda setup: _predicted(setup.cost_per_million_tokens),
}


def write_plans(plans: Sequence[Plan], *, show_all: bool) -> None:
    demand = plans[0].demand
    click.secho(f"{demand.model} {demand}", bold=True)
    for plan in plans:
        click.secho(f"\n{ENGINES[plan.engine].label(plan.engine_version)}", bold=True)
        if plan.recommended:
            _write_table(plan, plan.setups if show_all else best_of_each_card(plan.setups)[:_SHOWN_ROWS])
            _write_recommended(plan, plan.recommended)
        else:
            write_wrapped("  ", plan.why_empty)
    if first := next((plan.setups[0] for plan in plans if plan.setups), None):
        note = _TRAFFIC_NOTE if demand.traffic else _USERS_NOTE
        note = note.format(statistic=demand.limits.statistic, context=demand.context)
        click.echo()
        write_wrapped("", note if first.cost_per_hour is not None else f"{note} {_UNPRICED}")


def _write_table(plan: Plan, shown: Sequence[Setup]) -> None:
    figures = _TRAFFIC_FIGURES if plan.demand.traffic else _USERS_FIGURES
    columns = [_column(title, show, shown, str.ljust) for title, show in _WORDS.items()]
    columns += [_column(title, show, shown, str.rjust) for title, show in figures.items()]
    for setup, cells in zip([None, *shown], zip(*columns, strict=True), strict=True):
        click.secho("  " + "  ".join(cells), fg="green" if setup is plan.recommended else None)
    if len(shown) < len(plan.setups):
        click.echo(f"  {len(plan.setups) - len(shown):,} more with --all")


def _write_recommended(plan: Plan, setup: Setup) -> None:
    write_warnings(plan.warnings)
    click.echo()
    replicas = "" if setup.replicas == 1 else f" {setup.replicas:,} replicas of"
    nodes = "" if setup.nodes_per_replica == 1 else f", where a replica spans {setup.nodes_per_replica} machines"
    click.echo(f"  For the first{nodes}, run{replicas}:")
    click.secho(f"  {setup.command}", fg="cyan")


def _column(
    title: str, show: Callable[[Setup], str], setups: Sequence[Setup], align: Callable[[str, int], str]
) -> list[str]:
    cells = [title, *map(show, setups)]
    width = max(map(len, cells))
    return [align(cell, width) for cell in cells]
