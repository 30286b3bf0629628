"""A manifest's servers as targets, with what only the manifest can show: its GPUs and shared cards."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from kvdash.audits.rules.evaluation import could_not_look
from kvdash.audits.rules.finding import RuleResult
from kvdash.audits.rules.target import AuditedSetup, Target
from kvdash_inference.advice.diff.checked import CheckedServer, ServerCheck
from kvdash_inference.advice.diff.options import DiffOptions
from kvdash_inference.advice.diff.remedies import remedies_of, remedies_of_rejected
from kvdash_inference.advice.diff.report import check_servers
from kvdash_inference.advice.lookup import Lookup
from kvdash_inference.errors import InputError
from kvdash_inference.manifests.server import DeclaredServer

KIND = "manifest"


def manifest_targets(
    name: str,
    servers: Sequence[DeclaredServer],
    options: DiffOptions,
    lookup: Lookup,
    ids: Mapping[str, int] = {},
    url: str = "",
) -> Iterator[Target]:
    """Each is named `MANIFEST/SERVER`. `ids` are by the servers' own names."""
    checks = check_servers(servers, options, lookup)
    for server, check in checks.items():
        target = partial(Target, KIND, f"{name}/{server}", ids.get(server), url)
        where = f"It is declared at {check.place}." if check.place else ""
        if isinstance(check, CheckedServer) and check.is_as_alone:
            measurement = lookup.measurement(check.request)
            yield target(read_setup=partial(AuditedSetup, check.request, lookup, measurement, change=where))
        elif check.verdict == "refused":
            yield target(seen=(_refusal(check, checks, where, lookup),))
        else:
            yield target(read_setup=partial(_unknown, f"{_reason(check)} {where}".strip()))


def missing_manifest(name: str) -> Target:
    reason = "No stored manifest has this name now. Store it again, or edit the audit's targets."
    return Target(KIND, name, seen=(could_not_look(reason),))


def _refusal(check: ServerCheck, checks: Mapping[str, ServerCheck], where: str, lookup: Lookup) -> RuleResult:
    if isinstance(check, CheckedServer):
        remedies = remedies_of(check, checks, None)
    else:
        # A finding's remedies are all checks that were run.
        remedies = [each for each in remedies_of_rejected(check, lookup) if each.remedy.request]
    message = " ".join(filter(None, ("It would be refused.", where, _reason(check))))
    return RuleResult("would_not_start", "critical", message, {}, tuple(each.remedy for each in remedies))


def _reason(check: ServerCheck) -> str:
    return check.result.warnings[0].message if isinstance(check, CheckedServer) else check.error


def _unknown(reason: str) -> AuditedSetup:
    raise InputError(reason)
