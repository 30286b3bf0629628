"""Whether a set-up would start, and as what. Each rule is named for the kind that it finds."""

from kvdash.audits.rules.case import Case, figures
from kvdash.audits.rules.finding import COULD_NOT_LOOK, RuleResult
from kvdash_inference.advice.remedies import Goal
from kvdash_inference.advice.remedies.situation import Change, Situation
from kvdash_inference.capacity.result import Remedy
from kvdash_inference.commands import judging
from kvdash_inference.hardware.units import format_bytes

# A clamped length follows the free memory, which never stands quite still.
_NOTICEABLE_SHARE = 0.05


def would_not_start(case: Case) -> RuleResult | None:
    if case.result.verdict != "refused":
        return None
    lead = "It would be refused if it were restarted now." if case.setup.started else "It would be refused."
    message = " ".join(filter(None, (lead, case.setup.change, case.result.warnings[0].message)))
    return RuleResult("would_not_start", "critical", message, figures(case.result), case.remedies)


def verdict_changed(case: Case) -> RuleResult | None:
    started, now = case.setup.started, case.result
    if not (started and started.max_model_len and now.max_model_len):
        return None
    change = now.max_model_len / started.max_model_len - 1
    if started.verdict == now.verdict and abs(change) < _NOTICEABLE_SHARE:
        return None
    message = f"It started with {started.max_model_len:,} tokens; a restart would grant {now.max_model_len:,}."
    evidence = {"started_verdict": started.verdict, "started_max_model_len": started.max_model_len, **figures(now)}
    if change >= 0:
        return RuleResult("verdict_changed", "info", message, evidence)
    return RuleResult("verdict_changed", "warning", f"{message} {case.setup.change}".strip(), evidence, case.remedies)


def clamped(case: Case) -> RuleResult | None:
    running = case.running
    # `auto` asks for whatever fits, so it is no fault unless the policy wants more.
    if running.verdict != "clamped" or case.request.settings.max_model_len == "auto":
        return None
    return RuleResult("clamped", "warning", running.warnings[0].message, figures(running), case.remedies)


def upgrade_would_not_fit(case: Case) -> RuleResult | None:
    engine = case.request.sized_engine
    if not (version := case.policy.upgrade_of(engine)) or case.result.verdict == "refused":
        return None
    after = case.under(version)
    # SGLang starts with a pool that is too small, and then serves less than it did.
    is_newly_clamped = (case.result.verdict, after.result.verdict) == ("fits", "clamped")
    if after.result.starts and not (is_newly_clamped and case.request.settings.max_model_len != "auto"):
        return _command_would_stop(case, after)
    versions = {"version": case.result.engine_version, "upgrade_to": after.result.engine_version}
    now, then = (engine.label(each.result.engine_version) for each in (case, after))
    if after.result.verdict == "unknown":
        message = f"It fits {now}, but its verdict on {then} is unknown. {after.result.warnings[0].message}"
        return RuleResult(COULD_NOT_LOOK, "warning", message, versions)
    outcome = "serve a shorter context" if after.result.starts else "refuse it"
    message = f"It fits {now}, but {then} would {outcome}. {after.result.warnings[0].message}"
    evidence = {**versions, "kv_available_now_bytes": case.result.kv_available_bytes, **figures(after.result)}
    return RuleResult("upgrade_would_not_fit", "warning", message, evidence, after.remedies)


def _command_would_stop(case: Case, after: Case) -> RuleResult | None:
    """The same settings may need other flags in the next version."""
    written = case.request.syntax.flags_of(case.request.settings.to_json())
    if (rejected := next(judging.rejections(after.request.syntax, {}, written), None)) is None:
        return None
    label = after.request.sized_engine.label(after.result.engine_version)
    versions = {"version": case.result.engine_version, "upgrade_to": after.result.engine_version}
    message = f"Its cache would fit, but its command must change: {label} {rejected.message}"
    return RuleResult("upgrade_would_not_fit", "warning", message, versions)


def capacity_drift(case: Case) -> RuleResult | None:
    measured_bytes = case.result.kv_available_bytes
    predicted_bytes = case.predicted.kv_available_bytes
    low_bytes, high_bytes = case.predicted.kv_available_range_bytes
    drift = (measured_bytes - predicted_bytes) / max(predicted_bytes, 1)
    if not predicted_bytes or low_bytes <= measured_bytes <= high_bytes or abs(drift) <= case.policy.most_drift:
        return None
    message = (
        f"Its cache measures {format_bytes(measured_bytes)}, {abs(drift):.0%} "
        f"{'more' if drift > 0 else 'less'} than the {format_bytes(predicted_bytes)} predicted. "
        "Make sure that its model and card are named right, and look for other processes on the "
        "card. Until then, trust the measured figure."
    )
    evidence = {"measured_bytes": measured_bytes, "predicted_bytes": predicted_bytes}
    evidence |= {"predicted_low_bytes": low_bytes, "predicted_high_bytes": high_bytes}
    if drift > 0:
        return RuleResult("capacity_drift", "info", message, evidence)
    return RuleResult("capacity_drift", "warning", message, evidence, _regaining(case))


def _regaining(case: Case) -> tuple[Remedy, ...]:
    """Ways to hold as much as was predicted."""
    if not (length := case.result.max_model_len):
        return case.remedies
    return case.remedies_for(Goal(length, requests=case.predicted.held_requests))


def offload_adds_no_context(case: Case) -> RuleResult | None:
    settings, result = case.request.settings, case.result
    evidence = {"cpu_offload_gb": settings.cpu_offload_gb, "kv_offloading_size": settings.kv_offloading_size}
    uses = {
        "cpu_offload_gb moves weights, not cache, and slows every step.": settings.cpu_offload_gb,
        "kv_offloading_size keeps evicted blocks for reuse, and adds no context.": settings.kv_offloading_size,
    }
    if not (facts := [fact for fact, size in uses.items() if size]):
        return None
    if result.objection:
        return None
    if result.verdict != "fits" and settings.max_model_len != "auto":
        message = f"Offload is set, and the {result.asked_max_model_len:,} tokens still do not fit. {' '.join(facts)}"
        return RuleResult("offload_adds_no_context", "warning", message, evidence | figures(result), case.remedies)
    if not (settings.cpu_offload_gb and result.max_model_len):
        return None
    request = case.request.with_settings(cpu_offload_gb=0, max_model_len=result.max_model_len)
    change = Change("Leave cpu_offload_gb out", "The weights take their memory back from the cache.", request)
    if not (remedy := Situation(case.checker, case.request, result, Goal()).remedy(change)):
        return None
    message = f"The same {result.max_model_len:,} tokens fit without weight offload. {facts[0]}"
    return RuleResult("offload_adds_no_context", "warning", message, evidence | figures(result), (remedy,))
