"""Values stay text here: the services read them, as they do for the API and a fleet file."""

from typing import Any

from django import forms

from kvdash.audits.models import AlertRule, Audit, Channel, Pair
from kvdash.audits.rules.alerting import METRICS
from kvdash.audits.rules.finding import SEVERITIES, TITLES
from kvdash.audits.rules.policy import IGNORABLE, UPGRADE_EXAMPLE, Policy
from kvdash.planning.forms import DEFAULT_ENGINE, SettingsForm, chosen, engine_field, flags_field, version_field
from kvdash.profiles.forms import typed

_NAMES = "Names, with commas between them. A * at the end stands for any ending."
_POLICY = tuple(vars(Policy()))


class AuditForm(forms.Form):
    name = typed("Name", placeholder="nightly")
    cron = typed("Schedule", "As in cron: 0 6 * * 1-5 is 06:00 on weekdays.", placeholder="0 * * * *")
    time_zone = typed("Time zone", list="time-zones", placeholder="UTC")
    enabled = forms.BooleanField(label="Run on this schedule", required=False, initial=True)
    deployments = typed("Deployments", f"{_NAMES} Their hosts are covered too.")
    servers = typed("Watched servers")
    manifests = typed("Stored manifests", "Each of their servers is a target.")
    least_context = typed("Least context", placeholder="none")
    least_users = typed("Least users", "At once, each with that context.", inputmode="numeric", placeholder="none")
    least_headroom = typed("Least headroom", "The cache that they leave free: 20%.", placeholder="none")
    ttft_ms = typed("Longest TTFT", "In ms, or such as 2 s.", placeholder=f"{Policy.ttft_ms:g}")
    tpot_ms = typed("Longest TPOT", "In ms.", placeholder="none")
    percentile = typed("Percentile", "Of both: 50, 90, 99 or mean.", placeholder="90")
    request_rate = typed("Requests a second", "To serve within them.", inputmode="decimal", placeholder="none")
    input_len = typed("Prompt tokens", "Of those requests.", placeholder="as it has seen")
    output_len = typed("Answer tokens", placeholder="as it has seen")
    upgrade_to = typed("Next version", f"Warn of what it would break: {UPGRADE_EXAMPLE}.", placeholder="none")
    fills_within_days = typed("Days of notice", "Before a trend fills a cache or passes a limit.", placeholder="14")
    most_drift = typed("Most drift", "Of measured from predicted capacity.", placeholder="10%")
    ignore = forms.MultipleChoiceField(
        choices=[(kind, TITLES[kind]) for kind in IGNORABLE],
        required=False,
        widget=forms.CheckboxSelectMultiple,
    )

    @staticmethod
    def initial_of(audit: Audit | None) -> dict[str, Any]:
        if audit is None:
            return {"deployments": "*", "servers": "*", "manifests": "*"}
        patterns = {
            "deployments": ", ".join(audit.deployments),
            "servers": ", ".join(audit.servers),
            "manifests": ", ".join(audit.manifests),
        }
        numbers = {name: f"{value:.15g}" for name, value in audit.policy.items() if isinstance(value, float)}
        return vars(audit) | audit.policy | numbers | patterns

    def definition(self) -> dict[str, Any]:
        given = dict(self.cleaned_data)
        policy = {name: given.pop(name) for name in _POLICY}
        return given | {"policy": policy}


class PairForm(SettingsForm):
    model = typed("Model", list="model-names", placeholder="Qwen/Qwen3-8B")
    gpu = typed("Card", list="gpu-names", placeholder="L40S")
    count = typed("How many", inputmode="numeric", placeholder="1")
    memory_gib = typed("Memory (GiB)", inputmode="decimal", placeholder="the card's")
    replicas = typed("Replicas", inputmode="numeric", placeholder="1")
    engine = engine_field(DEFAULT_ENGINE)
    engine_version = version_field()
    flags = flags_field()
    name = typed("Name", placeholder="the model and its hardware")

    @staticmethod
    def initial_of(pair: Pair) -> dict[str, Any]:
        request = pair.request
        fields = {"name": pair.name, **request, **request["hardware"], **request["settings"]}
        if not isinstance(request["model"], str):
            fields["model"] = ""
        # Left out, the size follows the count when that is changed.
        if fields.get("tensor_parallel_size") == fields["count"]:
            del fields["tensor_parallel_size"]
        # The menus of switches have `true` and `false`.
        switches = {name: value for name, value in fields.items() if isinstance(value, bool)}
        return fields | {name: str(value).lower() for name, value in switches.items()}


class RuleForm(forms.Form):
    name = typed("Name", "The alert's title.", placeholder="Cache nearly full")
    metric = chosen("When", METRICS)
    fires_at = typed("Fires at", "90% for a share, 500 ms for a time, or a count. A clamp or a failure needs none.")
    clears_at = typed("Clears at", placeholder="four fifths of that")
    duration_s = typed("For (seconds)", "Before it fires, and before it clears.", inputmode="numeric")
    severity = chosen("Severity", {severity: severity for severity in SEVERITIES})
    only = typed("Only for", _NAMES, placeholder="every deployment and server", list="workload-names")
    enabled = forms.BooleanField(label="On", required=False)

    @staticmethod
    def initial_of(rule: AlertRule) -> dict[str, Any]:
        if rule.pk is None:
            return {"duration_s": 60, "severity": "warning", "enabled": True}
        levels = {"fires_at": f"{rule.fires_at:g}", "clears_at": f"{rule.clears_at:g}"}
        return vars(rule) | levels | {"only": ", ".join(rule.only)}


class ChannelForm(forms.Form):
    url = forms.CharField(
        label="Webhook or address",
        required=False,
        widget=forms.PasswordInput({"autocomplete": "off", "placeholder": "https://hooks.slack.com/services/…"}),
        help_text="It is a secret, so it is never shown again.",
    )
    only = typed("Only about", _NAMES, placeholder="everything", list="workload-names")
    least_severity = chosen("From this severity up", {severity: severity for severity in SEVERITIES})
    name = typed("Name", placeholder="the service's")
    enabled = forms.BooleanField(label="On", required=False)

    @staticmethod
    def initial_of(channel: Channel) -> dict[str, Any]:
        shown = {name: getattr(channel, name) for name in ("name", "least_severity", "enabled")}
        return shown | {"only": ", ".join(channel.only)}
