"""An engine's events, shown on a terminal."""

from typing import Any

import click
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn

from kvdash_inference.capacity.result import CheckResult
from kvdash_inference.engine.launch import Launch
from kvdash_inference.hardware.units import format_bytes

STAGES = {"download": "Downloading", "load": "Loading", "compile": "Compiling kernels", "profile": "Profiling"}


class EngineDisplay:
    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        columns = TextColumn("{task.description}"), BarColumn(), TaskProgressColumn()
        self._bars = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
        self._stages: dict[str, TaskID] = {}

    def show(self, event: dict[str, Any]) -> None:
        if event["event"] == "progress":
            self._advance(STAGES.get(event["stage"], event["stage"]), event["done"], event["total"])
        elif event["event"] == "ready":
            self.close()
            if defaults := ", ".join(f"{name} {value}" for name, value in event["sampling"].items()):
                click.echo(f"The model's own sampling defaults apply: {defaults}.", err=True)
            self._announce(CheckResult.from_json(event["check"]), event["port"])

    def close(self) -> None:
        if self._bars.live.is_started:
            self._bars.stop()

    def _advance(self, stage: str, done: int, total: int) -> None:
        if stage not in self._stages:
            self._stages[stage] = self._bars.add_task(stage)
            if self._bars.console.is_terminal:
                self._bars.start()
            else:
                click.echo(f"{stage}...", err=True)
        self._bars.update(self._stages[stage], completed=done, total=total)

    def _announce(self, check: CheckResult, port: int) -> None:
        for warning in check.warnings:
            click.secho(f"Warning ({warning.code}): {warning.message}", fg="yellow", err=True)
        pool = f"{check.num_blocks:,} blocks, {format_bytes(check.kv_available_bytes)} ({check.basis})"
        host = f"[{self._launch.host}]" if ":" in self._launch.host else self._launch.host
        click.echo(f"{check.summary} The pool has {pool}.")
        click.secho(f"Serving {self._launch.name} on http://{host}:{port}/v1", bold=True)
