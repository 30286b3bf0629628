"""A known chart's values inside another document: a parent chart's, a Flux release or an Argo CD application."""

from collections.abc import Iterator

from kvdash_inference.errors import InputError
from kvdash_inference.manifests.documents import read_inner
from kvdash_inference.manifests.nodes import Block

_CHART_KEYS = ("servingEngineSpec", "modelArtifacts")
_RELEASE_KINDS = ("HelmRelease", "HelmChart", "Application")


def holds_values(document: Block) -> bool:
    try:
        return any(inner_values(document))
    except InputError:
        return True  # to be reported as a server that cannot be read


def inner_values(document: Block) -> Iterator[Block]:
    for values in _values_of(document):
        subcharts = map(values.block, values)
        yield from (each for each in (values, *subcharts) if any(map(each.block, _CHART_KEYS)))


def _values_of(document: Block) -> Iterator[Block]:
    if "kind" not in document:
        yield document
    if document.text("kind") not in _RELEASE_KINDS:
        return
    spec = document.block("spec")
    sources = (spec.block("source"), *spec.blocks("sources"))
    for holder in (spec, *(source.block("helm") for source in sources)):
        for key in ("values", "valuesObject", "valuesContent"):
            text = holder.text(key)
            # Another chart's values may be templates, which are no YAML.
            is_known = any(chart_key in text for chart_key in _CHART_KEYS)
            yield read_inner(text) if is_known else holder.block(key)
