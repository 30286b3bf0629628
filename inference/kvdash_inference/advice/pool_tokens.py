"""The cache behind a pool's tokens, for an engine that reports those and not all of its pools' bytes."""

from dataclasses import replace

from kvdash_inference.advice.lookup import Lookup
from kvdash_inference.advice.measurement import Measurement
from kvdash_inference.advice.pasted import find_draft
from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.engines.base import FitRequest
from kvdash_inference.errors import InputError


def by_tokens(known: Measurement, tokens: float | None, request: CheckRequest, lookup: Lookup) -> Measurement | None:
    """`known` as it is for any other engine. None if a flag, and not memory, limited the tokens."""
    cache_holding, settings = request.sized_engine.cache_holding, request.settings
    if not (cache_holding and tokens):
        return known
    shape, device = lookup.model(request.model, settings.revision), lookup.hardware(request.hardware)
    draft = find_draft(settings.spec_model, lookup)[0] if settings.spec_model else None
    asked = FitRequest(shape, settings, device, None, request.engine_version, request.engine_flags, draft=draft)
    try:
        size_bytes = cache_holding(asked, int(tokens))
    except InputError:
        return known
    return replace(known, kv_available_bytes=size_bytes) if size_bytes else None
