"""A set-up that starts, against the policy's least context, users and headroom."""

from kvdash.audits.rules.case import Case
from kvdash.audits.rules.finding import RuleResult
from kvdash_inference.advice.remedies import Goal
from kvdash_inference.capacity.result import CheckResult, Remedy


def context_too_short(case: Case) -> RuleResult | None:
    granted, least = case.running.max_model_len, case.policy.least_context
    if not (granted and least) or granted >= least:
        return None
    message = f"Its max_model_len is {granted:,} tokens, and the policy asks for {least:,}."
    if least > (limit := case.checker.model_limit(case.request)):
        message += f" The model's own limit is {limit:,}, so only another model will do."
    evidence = {"max_model_len": granted, "least_context": least, "longest_model_len": case.running.longest_model_len}
    return RuleResult("context_too_short", "warning", message, evidence, _meeting_policy(case))


def too_few_users(case: Case) -> RuleResult | None:
    least = case.policy.least_users
    if not (least and case.running.max_model_len):
        return None
    context, counted = _at_policy_context(case)
    held = counted.users
    users = counted.running_users
    if users >= least:
        return None
    caches = f"Its {counted.replicas:,} replicas hold" if counted.replicas > 1 else "Its cache holds"
    if counted.caches > counted.replicas:
        caches = f"Its {counted.caches:,} data-parallel ranks hold"
    cause = f"max_num_seqs admits {users:,}" if users < held else f"{caches} {held:,}"
    message = f"{cause} of the {least:,} users that the policy asks for, at {context:,} tokens each."
    evidence = {"users": users, "least_users": least, "context": context, "basis": case.running.basis}
    return RuleResult("too_few_users", "warning", message, evidence, _meeting_policy(case))


def too_little_headroom(case: Case) -> RuleResult | None:
    least, users = case.policy.least_headroom, case.policy.least_users or 1
    if not (least and case.running.max_model_len):
        return None
    context, counted = _at_policy_context(case)
    held = counted.held_requests
    if held < users or (headroom := 1 - users / held) >= least:
        return None
    message = f"{users:,} × {context:,} tokens leave {headroom:.0%} of the cache free; the policy asks for {least:.0%}."
    evidence = {"headroom": round(headroom, 3), "least_headroom": least, "users": users, "context": context}
    return RuleResult("too_little_headroom", "warning", message, evidence, _meeting_policy(case))


def _at_policy_context(case: Case) -> tuple[int, CheckResult]:
    granted = case.running.max_model_len or 0
    context = min(case.policy.least_context or granted, granted)
    return context, case.checker.for_length(case.request, case.running, context)


def _meeting_policy(case: Case) -> tuple[Remedy, ...]:
    """A remedy meets the whole policy, so that following it opens no other finding."""
    policy = case.policy
    context = policy.least_context or case.running.max_model_len or 0
    users = policy.least_users or 1
    if context > case.checker.model_limit(case.request):
        return ()
    return case.remedies_for(Goal(context, users, requests=users / (1 - (policy.least_headroom or 0))))
