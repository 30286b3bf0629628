"""Changes for an engine that stops before it looks at memory."""

from collections.abc import Iterator
from dataclasses import replace

from kvdash_inference.advice.remedies.situation import Change, Situation
from kvdash_inference.engines.registry import USUAL_ENGINE


def without_objection(now: Situation) -> Iterator[Change]:
    if now.request.sized_engine.is_deployable:
        cost = "You start that server yourself. kvdash can watch it and audit it."
        yield Change(f"Use {USUAL_ENGINE.title}", cost, replace(now.request, engine=USUAL_ENGINE.name))
