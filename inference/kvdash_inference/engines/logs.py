"""A start-up log, of whichever engine it turns out to be."""

from collections.abc import Iterable

from kvdash_inference.commands.syntax import Syntax
from kvdash_inference.engines.base import EngineSpec
from kvdash_inference.engines.registry import ENGINES, USUAL_ENGINE
from kvdash_inference.logs.log_format import LogFormat
from kvdash_inference.logs.reading import LogReader
from kvdash_inference.logs.startup_log import StartupLog

_FORMATS = {name: engine.logs for name, engine in ENGINES.items() if engine.logs}
_READER = LogReader(_FORMATS)


def read_log(chunks: Iterable[bytes]) -> StartupLog:
    return _READER.read(chunks)


def engine_of(log: StartupLog) -> EngineSpec:
    return ENGINES[log.engine] if log.engine else USUAL_ENGINE


def format_of(log: StartupLog) -> LogFormat:
    return _FORMATS[engine_of(log).name]


def syntax_of(log: StartupLog) -> Syntax:
    return engine_of(log).syntax(log.version)
