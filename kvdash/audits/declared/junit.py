"""Reports as JUnit XML: a suite for each audit, and a case for each target."""

import re
from collections.abc import Iterable
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from kvdash.audits.declared.offline import AuditResult
from kvdash.audits.rules.evaluation import TargetResult
from kvdash.audits.rules.finding import TITLES, RuleResult, is_at_least

_NOT_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_COUNTED = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


def junit_xml(reports: Iterable[AuditResult], least_severity: str) -> str:
    root = Element("testsuites", name="kvdash audit")
    for report in reports:
        suite = SubElement(root, "testsuite", name=report.audit.name)
        for outcome in report.outcomes:
            case = SubElement(suite, "testcase", classname=report.audit.name, name=outcome.target.name)
            _fill(case, outcome, least_severity)
        for name in report.skipped:
            case = SubElement(suite, "testcase", classname=report.audit.name, name=name)
            SubElement(case, "skipped", message="Only a running kvdash can see these.")
    return as_document(root)


def as_document(root: Element) -> str:
    """With the counts of each suite, and without the characters that XML cannot hold."""
    for element in (root, *root):
        for name, tag in _COUNTED.items():
            element.set(name, str(len(element.findall(f".//{tag}"))))
    indent(root)
    document = _NOT_XML.sub("", tostring(root, encoding="unicode"))
    return f'<?xml version="1.0" encoding="utf-8"?>\n{document}\n'


def _fill(case: Element, outcome: TargetResult, least_severity: str) -> None:
    failing = [found for found in outcome.findings if is_at_least(found.severity, least_severity)]
    text = "\n\n".join(map(_described, outcome.findings))
    if first := next(iter(failing or (() if outcome.was_seen else outcome.findings)), None):
        tag = "failure" if outcome.was_seen else "error"
        SubElement(case, tag, type=first.kind, message=first.message).text = text
    elif text:
        SubElement(case, "system-out").text = text


def _described(found: RuleResult) -> str:
    remedies = (f"- {remedy.summary}" for remedy in found.remedies)
    return "\n".join((f"{found.severity}: {TITLES[found.kind]}. {found.message}", *remedies))
