"""Every command, from the start of its process to its end, or for a server to the line that says it is ready."""

import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

import click

from benchmarks.everywhere.changing import FLEET_FILE, MODEL, TRACE
from benchmarks.everywhere.timing import Timings
from kvdash.cli import main
from support.pastes import sample
from support.server import KVDASH, environment
from support.services import redis_server

FILES = {"vllm.log": sample("vllm-too-small"), "trace.jsonl": TRACE, "fleet.yaml": FLEET_FILE.replace("{n}", "1")}
# In the order in which they run. `{url}` is the stand-in server.
ARGUMENTS = {
    "health": "",
    "check": f"{MODEL} --gpu H100-80GB",
    "doctor": "vllm.log --gpu L4",
    "plan": f"{MODEL} --context 8192 --users 50",
    "replay": "trace.jsonl --device-blocks 100",
    "audit": "fleet.yaml --fail-on critical --json",
    "user create": "newcomer",
    "login-link": "newcomer",
    "token create": "script",
    "token list": "",
    "token revoke": "3",
    "watch": "another {url}",
    "notify add": "{url}/hook --name another --only nothing",
    "notify list": "",
    "notify test": "another",
    "notify remove": "another",
    "backup": "backup.db",
    "restore": "backup.db --replace",
}
READY_LINES = {"web --port 0": "listening on", "worker --name another": "is registered", "beat": "is running"}
TIMED_APART = {"up": "above", "serve": "its start is an engine's, and reads nothing of the installation"}


def time_commands(timings: Timings, home: Path, server_url: str) -> None:
    for name, content in FILES.items():
        (home / name).write_text(content)
    with redis_server() as redis_url:
        for command, line in READY_LINES.items():
            _time(timings, command, home, line, REDIS_URL=redis_url)
    for command, arguments in ARGUMENTS.items():
        _time(timings, f"{command} {arguments.replace('{url}', server_url)}", home)
    known = {*ARGUMENTS, *TIMED_APART, *(command.split()[0] for command in READY_LINES)}
    timings.gaps += [f"kvdash {name}: it has no arguments here" for name in command_names() if name not in known]


def command_names(group: click.Group = main) -> Iterator[str]:
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        yield from (f"{name} {each}" for each in command_names(command)) if isinstance(command, click.Group) else [name]


def _time(timings: Timings, command: str, home: Path, ready_line: str | None = None, **variables: str) -> None:
    started = time.perf_counter()
    options = {"env": environment(home, **variables), "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen([KVDASH, *command.split()], cwd=home, text=True, **options) as process:
        printed = []
        for line in process.stdout:
            printed.append(line)
            if ready_line and ready_line in line:
                break
        time_ms = 1000 * (time.perf_counter() - started)
        has_worked = ready_line in printed[-1] if ready_line else process.wait() == 0
        process.kill()
    if has_worked:
        timings.note(f"kvdash {command}", time_ms, None)
    else:
        timings.gaps.append(f"kvdash {command}: {printed[-1].strip()}")
