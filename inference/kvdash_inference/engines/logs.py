"""The engine that a start-up log turns out to be of."""

from kvdash_inference.commands.syntax import Syntax
from kvdash_inference.engines.base import EngineSpec
from kvdash_inference.engines.registry import ENGINES, USUAL_ENGINE
from kvdash_inference.logs.log_format import LogFormat
from kvdash_inference.logs.startup_log import StartupLog

FORMATS = {name: engine.logs for name, engine in ENGINES.items() if engine.logs}


def engine_of(log: StartupLog) -> EngineSpec:
    return ENGINES[log.engine] if log.engine else USUAL_ENGINE


def format_of(log: StartupLog) -> LogFormat:
    return FORMATS[engine_of(log).name]


def syntax_of(log: StartupLog) -> Syntax:
    return engine_of(log).syntax(log.version)
