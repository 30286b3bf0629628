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
from kvdash_inference.commands.release_flags import Lack
from kvdash_inference.commands.release_table import LATEST, is_unnumbered
from kvdash_inference.engines.base import SizedEngine

_FEATURES = {
    "enable_lora": "LoRA. Leave enable_lora out, and merge the adapter into the weights.",
    "pipeline_parallel_size": "pipeline parallelism. Use tensor parallelism instead.",
}


def with_release(request: CheckRequest, shape: ModelShape, result: CheckResult, *, may_object: bool) -> CheckResult:
    """Refused where the version would stop at once; else with all that is not counted."""
    if may_object and (found := list(objections(request, shape, result.engine_version))):
        return result.refused_for(*found)
    uncounted = [*judging.uncounted(request.syntax, request.engine_flags, shape, result)]
    uncounted += _uncounted_of_version(request, shape, result.engine_version)
    return replace(result, uncounted=(*result.uncounted, *uncounted)) if uncounted else result


def objections(request: CheckRequest, shape: ModelShape, version: str | None) -> Iterator[Notice]:
    label = request.sized_engine.label(version)
    for rejected in rejections(request)[: judging.MAX_LISTED_FLAGS]:
        is_assumed = is_unnumbered(request.engine_version or LATEST) and "was removed" in rejected.message
        way_out = " If you run an older version, name it." if is_assumed else ""
        yield Notice(REJECTED_CODE, f"{label} {rejected.message}{way_out}", "error")
    # An engine tries the code in Transformers for a model that it lacks, but not with recurrent state.
    if (lack := lack_of_model(request, shape)) and (lack.is_dropped or shape.has_state):
        yield Notice(CANNOT_RUN_CODE, f"{label} cannot run {shape.architecture}. {lack.history}", "error")
    for feature in _features_lacked(request, shape):
        yield Notice(REJECTED_CODE, f"{label} cannot run {shape.architecture} with {feature}", "error")


def _features_lacked(request: CheckRequest, shape: ModelShape) -> Iterator[str]:
    """Those that the request asks for, each with its way out."""
    release = request.syntax.release
    asked = {"enable_lora": request.settings.enable_lora, "pipeline_parallel_size": request.parallelism.pipeline > 1}
    if release and shape.architecture and any(asked.values()):
        for setting, span in release.table.of_kind("lacks").get(shape.architecture, ()):
            if asked[setting] and release.holds([span]):
                yield _FEATURES[setting]


def lack_of_model(request: CheckRequest, shape: ModelShape) -> Lack | None:
    release = request.syntax.release
    return release.lack_of_model(shape.architecture) if release and shape.architecture else None


def rejections(request: CheckRequest) -> list[RejectedFlag]:
    return list(_rejections(request.sized_engine, request.engine_version, request.settings, request.engine_flags))


@lru_cache(maxsize=1024)
def _rejections(
    engine: SizedEngine, version: str | None, settings: Settings, flags: tuple[Flag, ...]
) -> tuple[RejectedFlag, ...]:
    """A search tries the same settings on every card."""
    return tuple(judging.rejections(engine.syntax(version), settings.to_json(), flags))


def version_notices(request: CheckRequest, result: CheckResult) -> Iterator[Notice]:
    if result.engine_version and is_unnumbered(request.engine_version or ""):
        yield Notice(
            "version_assumed",
            f"A version such as {LATEST}, an image's tag or 0.1.dev names no release. This answer is for "
            f"{request.sized_engine.label(result.engine_version)}, the newest that kvdash knows, "
            "and another version may differ. Give its number to be sure.",
        )


def _uncounted_of_version(request: CheckRequest, shape: ModelShape, version: str | None) -> Iterator[Uncounted]:
    engine, release = request.sized_engine, request.syntax.release
    if lack := lack_of_model(request, shape):
        purpose = f"how {engine.label(version)} would run a model that it has no code for, if it can"
        subject = f"{shape.architecture}, which needs {lack.nearest_version}"
        yield Uncounted(subject, purpose, code="model_not_in_version")
    if release and release.is_after_newest:
        purpose = f"what changed after {engine.label(release.table.versions[-1])}"
        yield Uncounted(f"version {version}", purpose, inf, inf, code="version_not_known")
