"""Gives each proposal its command, in the flags of the log's engine and version."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from kvdash_inference.advice.diagnosis.result import Proposal
from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.capacity.parallel import Parallelism
from kvdash_inference.commands.flags import Flag
from kvdash_inference.commands.judging import rejections
from kvdash_inference.engines.logs import format_of, syntax_of
from kvdash_inference.logs.startup_log import StartupLog, as_flag

UNKNOWN_MODEL = "MODEL"

# What an engine does anyway, and a command need not say.
_IMPLICIT = Parallelism().to_settings() | {"dtype": "auto", "kv_cache_dtype": "auto"}
_AMOUNTS = ("max_model_len", "max_num_seqs", "max_num_batched_tokens", "tensor_parallel_size", "cpu_offload_gb")


def finished(proposals: Iterable[Proposal], log: StartupLog, checked: CheckRequest | None) -> Iterator[Proposal]:
    """Without those that the version's parser would stop at."""
    syntax = syntax_of(log)
    for proposal in proposals:
        if not any(rejections(syntax, proposal.changes, proposal.with_flags(()))):
            hedged = _hedged(proposal, log)
            command = proposal.shell_prefix + _command(proposal, _upgraded(log) if proposal.upgrades else log, checked)
            yield replace(hedged, summary=syntax.in_own_terms(hedged.summary), command=command)


def _upgraded(log: StartupLog) -> StartupLog:
    newest = replace(log, engine_version=None, likely_version=None)
    gone = {each.flag.name for each in rejections(syntax_of(newest), {}, log.flags) if each.flag}
    kept = {name: value for name, value in log.other_flags.items() if as_flag(name, value).name not in gone}
    return replace(newest, other_flags=kept)


def _hedged(proposal: Proposal, log: StartupLog) -> Proposal:
    """A step from the default may go the wrong way from a value that the log does not show."""
    if log.shows_arguments or log.cause not in ("kv_cache_too_small", "no_memory_for_cache", "out_of_memory"):
        return proposal
    unseen = {*_AMOUNTS, format_of(log).fraction.name} - log.settings.keys()
    if log.cause == "kv_cache_too_small":  # so whatever the length was, it was longer
        unseen.discard("max_model_len")
    if "graph_tokens" in log.figures:
        unseen.discard("max_num_batched_tokens")
    if not unseen & proposal.changes.keys():
        return proposal
    caveat = "The log does not show your own value: if you gave one, move it the same way."
    return replace(proposal, summary=f"{proposal.summary} {caveat}", basis="unchecked")


def _command(proposal: Proposal, log: StartupLog, checked: CheckRequest | None) -> str:
    given = {name: value for name, value in log.settings.items() if name not in log.defaulted}
    changed = {**given, **proposal.changes}
    if "long_length_allowed" in log.tags and log.cause != "length_over_model_limit":
        changed["raised_model_limit"] = log.settings.get("max_model_len")
    settings = {key: value for key, value in changed.items() if value != _IMPLICIT.get(key)}
    syntax = syntax_of(log)
    is_split_alike = Parallelism.from_settings(changed) == Parallelism.from_settings(given)
    flags = log.flags if is_split_alike else syntax.without_placement(log.flags)
    return syntax.command(log.model or UNKNOWN_MODEL, settings, _changed_flags(flags, proposal, checked))


def _changed_flags(flags: tuple[Flag, ...], proposal: Proposal, checked: CheckRequest | None) -> tuple[Flag, ...]:
    if not (checked and proposal.request):
        return proposal.with_flags(flags)
    # A check's remedy may have changed the engine's own flags too.
    before, after = checked.flags, CheckRequest.from_json(proposal.request).flags
    kept = (flag for flag in flags if flag in after or flag not in before)
    return (*kept, *(flag for flag in after if flag not in before))
