"""A set-up against the policy's least context, users and headroom. One that does not start has its own finding."""

from kvdash.audits.rules.case import Case
from kvdash.audits.rules.finding import RuleResult
from kvdash.audits.rules.growing import more_room, requests_held
from kvdash_inference.capacity.result import Remedy


def context_too_short(case: Case) -> RuleResult | None:
    granted, least = case.running.max_model_len, case.policy.least_context
    if not (granted and least) or granted >= least:
        return None
    message = f"It takes {granted:,} tokens, and the policy asks for {least:,}."
    if least > (limit := case.checker.model_limit(case.request)):
        message += f" The model's own limit is {limit:,}, so only another model will do."
    evidence = {"max_model_len": granted, "least_context": least, "longest_model_len": case.running.longest_model_len}
    return RuleResult("context_too_short", "warning", message, evidence, _meeting_policy(case))


def too_few_users(case: Case) -> RuleResult | None:
    least = case.policy.least_users
    if not (least and case.running.max_model_len):
        return None
    context, held = _held(case)
    admitted = case.running.settings["max_num_seqs"] if case.setup.is_modelled else least
    if min(held, admitted) >= least:
        return None
    cause = f"max_num_seqs admits {admitted:,}" if admitted < held else f"Its cache holds {int(held):,}"
    message = f"{cause} of the {least:,} users that the policy asks for, at {context:,} tokens each."
    evidence = {"users": min(int(held), admitted), "least_users": least, "context": context}
    return RuleResult(
        "too_few_users", "warning", message, evidence | {"basis": case.running.basis}, _meeting_policy(case)
    )


def too_little_headroom(case: Case) -> RuleResult | None:
    least, users = case.policy.least_headroom, case.policy.least_users or 1
    if not (least and case.running.max_model_len):
        return None
    context, held = _held(case)
    if held < users or (headroom := 1 - users / held) >= least:
        return None
    message = f"{users:,} × {context:,} tokens leave {headroom:.0%} of the cache free; the policy asks for {least:.0%}."
    evidence = {"headroom": round(headroom, 3), "least_headroom": least, "users": users, "context": context}
    return RuleResult("too_little_headroom", "warning", message, evidence, _meeting_policy(case))


def _held(case: Case) -> tuple[int, float]:
    granted = case.running.max_model_len or 0
    context = min(case.policy.least_context or granted, granted)
    return context, requests_held(case, case.request, case.running, context)


def _meeting_policy(case: Case) -> tuple[Remedy, ...]:
    """A remedy meets the whole policy, so that following it opens no other finding."""
    policy = case.policy
    context, users = policy.least_context or case.running.max_model_len or 0, policy.least_users or 1
    if context > case.checker.model_limit(case.request):
        return ()
    return more_room(case, context, users / (1 - (policy.least_headroom or 0)), users)
