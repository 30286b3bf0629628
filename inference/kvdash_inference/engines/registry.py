"""The engines that kvdash knows."""

from kvdash_inference.engines.base import EngineSpec, SizedEngine
from kvdash_inference.engines.kvdash.engine import KVDASH
from kvdash_inference.engines.sglang.engine import SGLANG
from kvdash_inference.engines.trtllm.engine import TRTLLM
from kvdash_inference.engines.vllm.engine import VLLM

ENGINES: dict[str, EngineSpec] = {engine.name: engine for engine in (KVDASH, VLLM, SGLANG, TRTLLM)}
SIZED_ENGINES = {name: each for name, each in ENGINES.items() if isinstance(each, SizedEngine)}

OWN_ENGINE = KVDASH
"""Answers in JSON where no engine is named."""
USUAL_ENGINE = VLLM
"""The one that a version, bare flags or a log are taken to be of, where nothing says which."""
DEFAULT_ENGINES = (OWN_ENGINE, USUAL_ENGINE)
"""Shown side by side where no engine is named."""
LAUNCHERS = [engine.launcher for engine in dict.fromkeys((USUAL_ENGINE, *ENGINES.values())) if engine.launcher]
"""The usual engine's first."""


def titles_with(part: str) -> str:
    """As "A, B or C": the engines that have this field of `EngineSpec`, for a sentence."""
    *others, last = (engine.title for engine in ENGINES.values() if getattr(engine, part, None))
    return f"{', '.join(others)} or {last}" if others else last
