"""Start-up logs of our own writing, and what collectors, terminals and issue trackers do to a log."""

import html
import json
import re
import textwrap
from pathlib import Path

from kvdash_inference.advice.diagnosis import diagnose, read_log
from kvdash_inference.advice.lookup import Lookup
from kvdash_inference.capacity.catalogue import find_model
from kvdash_inference.errors import InputError

LOGS = Path(__file__).parents[1] / "fixtures" / "logs"


def sample(name):
    return (LOGS / f"{name}.log").read_text()


def report_of(text):
    return read_log([text.encode()])


class Offline(Lookup):
    def model(self, model, revision):
        if found := find_model(model):
            return found[1]
        raise InputError(f"{model} is not in the catalogue.")


def diagnosed(text, **names):
    return diagnose(report_of(text), Offline(), **names)


def _each_line(before, after=""):
    def damage(text):
        return "".join(f"{before.format(n=n, s=n % 60)}{line}{after}\n" for n, line in enumerate(text.splitlines(), 1))

    return damage


def _between_words(width):
    wrapper = textwrap.TextWrapper(width, break_long_words=False)
    return lambda text: "\n".join(map(wrapper.fill, text.splitlines()))


def _inside_words(width):
    return lambda text: re.sub(f"(.{{{width}}})(?=.)", "\\1\n", text)


def _coloured(escape):
    return lambda text: re.sub(r"\(\w+ pid=\d+\)|INFO|ERROR", lambda m: f"{escape}[1;36m{m[0]}{escape}[0;0m", text)


def _around_figures(before, after):
    return lambda text: re.sub(r"(?<= )\d[\d,.]*\d(x| GiB| GB| tokens)", lambda m: f"{before}{m[0]}{after}", text)


def _docker_json(text):
    rows = ({"log": f"{line}\n", "stream": "stderr", "time": "2026-03-01T10:00:00.1Z"} for line in text.splitlines())
    return "\n".join(json.dumps(row, separators=(",", ":")) for row in rows)


def _json_records(text):
    rows = ({"ts": 1772359200.5, "message": line, "pod": "llm-0"} for line in text.splitlines())
    return "\n".join(map(json.dumps, rows))


def _custom_logger(text):
    return re.sub(r"(INFO|ERROR|WARNING) \d\d-\d\d [\d:]+ \[?[\w./]+:\d+\] (.*)", r'level=\1 name=vllm msg="\2"', text)


DAMAGE = {
    "compose": _each_line("llm-1  | "),
    "kubectl": _each_line("2026-03-01T10:00:{s:02}.123456789Z "),
    "ci": _each_line("[2026-03-01T10:00:{s:02}Z] "),
    "log viewer": _each_line("2026-03-01 10:00:{s:02}.123 | "),
    "journald": _each_line("Mar 01 10:00:{s:02} gpu-01 python3[4242]: "),
    "ray": _each_line("(ServeReplica:default:Llm pid=4242) "),
    "grep": _each_line("{n}:"),
    "rank": _each_line("[rank0]: "),
    "stacked": _each_line("llm-1  | 2026-03-01T10:00:{s:02}.123456789Z (Actor pid=7) "),
    "quoted": _each_line("> "),
    "backticks": _each_line("`", "`"),
    "table": _each_line("| {n} | ", " |"),
    "colour": _coloured("\x1b"),
    "colour without escape": _coloured(""),
    "custom logger": _custom_logger,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "byte-order mark": lambda text: f"\ufeff{text}",
    "wrapped between words": _between_words(60),
    "wrapped inside words": _inside_words(80),
    "wrapped narrowly": _inside_words(37),
    "wrapped under a prefix": lambda text: _each_line("llm-1  | ")(_between_words(70)(text)),
    "flattened": lambda text: text.replace("\n", " "),
    "first letters cut": lambda text: re.sub(r"(?m)^[I#]", "", text),
    "bold": _around_figures("**", "**"),
    "html": lambda text: _around_figures('<span class="n">', "</span>")(html.escape(text)).replace("\n", "<br>"),
    "lost underscores": lambda text: text.replace("_", ""),
    "json": lambda text: json.dumps({"logs": text}).replace("/", "\\/"),
    "json twice": lambda text: json.dumps(json.dumps(text)),
    "notebook": lambda text: json.dumps({"name": "stderr", "text": text.splitlines(keepends=True)}, indent=1),
    "docker json": _docker_json,
    "json records": _json_records,
    "progress bars": _each_line("\rLoading:  50%|█████     | 1/2 [00:01<00:01,  1.20s/it]"),
    "printed twice": lambda text: "".join(2 * line for line in text.splitlines(keepends=True)),
}
