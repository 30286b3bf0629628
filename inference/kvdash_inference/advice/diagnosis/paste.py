"""Reads what the doctor is given: a log of any engine, and perhaps its command before or after it."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

from kvdash_inference.commands.judging import rejections
from kvdash_inference.commands.reading import Command
from kvdash_inference.commands.release_table import LATEST
from kvdash_inference.commands.secrets import placeholder
from kvdash_inference.engines.logs import FORMATS
from kvdash_inference.engines.registry import ENGINES, LAUNCHERS, titles_with
from kvdash_inference.errors import InputError
from kvdash_inference.logs.pasted_commands import command_texts
from kvdash_inference.logs.reading import LogReader
from kvdash_inference.logs.startup_log import StartupLog
from kvdash_inference.manifests.pasted import read_command

_READER = LogReader(FORMATS)
# An engine's own hints name its program too, with a placeholder or a plain word after it.
_MODEL = re.compile(r"[\w.~$/][^<>\[\]]*")


def read_log(chunks: Iterable[bytes]) -> StartupLog:
    raw = _READER.excerpt(chunks)
    log = _READER.read(raw)
    commands = list(_commands(raw, log or StartupLog()))
    if log is None:
        raise InputError(_why_no_log(raw, has_command=bool(commands)), field="log")
    own = [command for command in commands if _could_have_started(command, log)]
    if own:
        # After one start's log, a further command is what its author tried next.
        return _with_command(log, own[-1 if log.earlier_runs else 0])
    return replace(log, tags=log.tags | {"command_differs"}) if commands else log


def _why_no_log(raw: str, *, has_command: bool) -> str:
    if not raw.strip("\ufeff \t\r\n"):
        return "The log is empty. Engines write to standard error too: capture both with 2>&1."
    if has_command:
        return "This is a command with no log. Add what the server printed, or give the command to a check."
    lack = f"This is no log of {titles_with('logs')}: it has none of their lines, and no error."
    return f"{lack} Give what the server printed as it started, with standard error (2>&1)."


def _commands(raw: str, log: StartupLog) -> Iterator[Command]:
    for text in command_texts(raw, LAUNCHERS):
        with suppress(InputError):
            command = _in_its_version(text, log)
            if _MODEL.fullmatch(command.model) and (command.settings or re.search(r"[/\d]", command.model)):
                yield command


def _in_its_version(text: str, log: StartupLog) -> Command:
    """A command with flags that are gone is read for the oldest release that takes it.

    The spellings of that release last for as long as those flags do.
    """
    command = read_command(text, log.version)
    release = ENGINES[command.engine].syntax(None).release
    is_version_known = log.version or command.engine_version not in (None, LATEST)
    if is_version_known or "bad_flag" in log.tags or not release or _is_taken(command, None):
        return command
    for version in release.table.versions:
        if _is_taken(older := read_command(text, version), version):
            return replace(older, engine_version=version)
    return command


def _is_taken(command: Command, version: str | None) -> bool:
    return not any(rejections(ENGINES[command.engine].syntax(version), command.settings, command.flags))


def _settings(command: Command) -> dict[str, object]:
    """With the memory fraction under the name that the engine's log has for it."""
    names = {"gpu_memory_utilization": FORMATS[command.engine].fraction.name}
    return {names.get(name, name): value for name, value in command.settings.items()}


def _could_have_started(command: Command, log: StartupLog) -> bool:
    # An engine may log the folder that a Hub id was downloaded to.
    name = command.model.rstrip("/").rpartition("/")[2].lower()
    is_same_model = log.model is None or name in log.model.lower()
    return log.engine in (None, command.engine) and is_same_model and log.agrees_with(_settings(command))


def _with_command(log: StartupLog, command: Command) -> StartupLog:
    """The command fills in what the log leaves out."""
    given = _settings(command)
    chosen_by_engine = log.defaulted if log.shows_arguments else frozenset(log.settings)
    # A value that could not be read from the log's listing is a variable there.
    read = (name for name, value in log.other_flags.items() if value != placeholder(name))
    logged = {name.removeprefix("no_").partition(".")[0] for name in read}
    unlogged = (flag for flag in command.flags if flag.root.removeprefix("no_") not in logged)
    version = None if command.engine_version == LATEST else command.engine_version
    return replace(
        log,
        engine=command.engine,
        likely_version=log.likely_version or version,
        model=log.model or command.model,
        settings={**given, **log.settings},
        defaulted=chosen_by_engine - given.keys(),
        other_flags={**log.other_flags, **{flag.name: list(flag.values) or True for flag in unlogged}},
        tags=log.tags | {"arguments_shown"},
    )
