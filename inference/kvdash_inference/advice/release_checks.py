"""What an engine's table of releases says of a check: of its flags, its version and its model."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from math import inf

from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.capacity.result import CANNOT_RUN_CODE, REJECTED_CODE, CheckResult, Notice, Uncounted
from kvdash_inference.capacity.settings import Settings
from kvdash_inference.capacity.shape import ModelShape
from kvdash_inference.commands import judging
from kvdash_inference.commands.flags import Flag, RejectedFlag
from kvdash_inference.commands.release_flags import ReleaseFlags
from kvdash_inference.commands.release_table import LATEST
from kvdash_inference.engines.base import SizedEngine


def with_release(request: CheckRequest, shape: ModelShape, result: CheckResult) -> CheckResult:
    """Refused where the version would stop at once; else with all that is not counted."""
    syntax, label = request.syntax, request.sized_engine.label(result.engine_version)
    objections = [_rejected(request, label, each) for each in rejections(request)[: judging.MAX_LISTED_FLAGS]]
    uncounted = list(judging.uncounted(syntax, request.engine_flags, shape, result))
    if release := syntax.release:
        if lacking := _about_model(release, label, shape):
            objections += [lacking] if isinstance(lacking, Notice) else []
            uncounted += [lacking] if isinstance(lacking, Uncounted) else []
        if release.is_after_newest:
            purpose = f"what changed after {request.sized_engine.label(release.table.versions[-1])}"
            uncounted.append(Uncounted(f"version {result.engine_version}", purpose, inf, inf, code="version_not_known"))
    if objections:
        return result.refused_for(*objections)
    return replace(result, uncounted=(*result.uncounted, *uncounted)) if uncounted else result


def rejections(request: CheckRequest) -> list[RejectedFlag]:
    return list(_rejections(request.sized_engine, request.engine_version, request.settings, request.engine_flags))


@lru_cache(maxsize=1024)
def _rejections(
    engine: SizedEngine, version: str | None, settings: Settings, flags: tuple[Flag, ...]
) -> tuple[RejectedFlag, ...]:
    """A search tries the same settings on every card."""
    return tuple(judging.rejections(engine.syntax(version), settings.to_json(), flags))


def version_notices(request: CheckRequest, result: CheckResult) -> Iterator[Notice]:
    if result.engine_version and (request.engine_version or "").lower() == LATEST:
        yield Notice(
            "version_assumed",
            f"The version is given only as {LATEST}, or by an image's tag. This answer is for "
            f"{request.sized_engine.label(result.engine_version)}, the newest that kvdash knows, "
            "and another version may differ. Give its number to be sure.",
        )


def _rejected(request: CheckRequest, label: str, rejection: RejectedFlag) -> Notice:
    is_assumed = request.engine_version in (None, LATEST) and "was removed" in rejection.message
    way_out = " If you run an older version, name it." if is_assumed else ""
    return Notice(REJECTED_CODE, f"{label} {rejection.message}{way_out}", "error")


def _about_model(release: ReleaseFlags, label: str, shape: ModelShape) -> Notice | Uncounted | None:
    architecture = shape.architecture
    if not architecture or (lack := release.lack_of_model(architecture)) is None:
        return None
    # An engine tries the code in Transformers for a model that it lacks, but not with recurrent state.
    if lack.is_dropped or shape.has_state:
        return Notice(CANNOT_RUN_CODE, f"{label} cannot run {architecture}. {lack.history}", "error")
    purpose = f"how {label} would run a model that it has no code for, if it can"
    return Uncounted(f"{architecture}, which needs {lack.nearest_version}", purpose, code="model_not_in_version")
