"""Features that take memory, and that an operator may do with less of. Mildest first."""

from collections.abc import Iterator
from dataclasses import replace

from kvdash_inference.advice.remedies.edits import Edit
from kvdash_inference.advice.remedies.situation import Change, Situation

_SPECULATION = ("spec_method", "spec_model", "spec_tokens")


def engine_flags(now: Situation) -> Iterator[Change]:
    request = now.request
    for change in request.sized_engine.flag_changes(now.checker.shape, request.engine_flags):
        yield Change(change.summary, change.cost, replace(request, flags=change.applied(request.engine_flags)))


def windows_kept(now: Situation) -> Iterator[Change]:
    name = "disable_hybrid_kv_cache_manager"
    if now.result.settings.get(name):
        cost = "Sliding-window layers keep only their window, which a KV connector must support."
        yield now.change(Edit(f"Leave out {name}", cost, {name: None}))


def fewer_adapters(now: Situation) -> Iterator[Change]:
    adapters = now.result.settings.get("max_loras", 1)
    while not now.has_given_cache and (adapters := adapters // 2):
        cost = f"Requests for more than {adapters:,} of the adapters at once wait their turn."
        yield now.change(Edit(f"Lower max_loras to {adapters:,}", cost, {"max_loras": adapters}))


def text_only(now: Situation) -> Iterator[Change]:
    if now.checker.shape.tower and not (now.has_given_cache or now.request.settings.language_model_only):
        cost = "The server takes no images or video."
        yield now.change(Edit("Turn on language_model_only", cost, {"language_model_only": True}))


def no_speculation(now: Situation) -> Iterator[Change]:
    if now.request.settings.spec_method or now.request.settings.spec_model:
        # Where the method is one key of a flag, that flag's other keys go with it.
        spelling = now.request.syntax.spellings["spec_method"]
        flags = tuple(flag for flag in now.request.flags if not str(spelling.flag).startswith(f"{flag.root}."))
        request = replace(now.request.with_settings(**dict.fromkeys(_SPECULATION)), flags=flags)
        yield Change("Turn off speculative decoding", "Each token comes more slowly at low load.", request)
