from django import forms

from kvdash.fleet.discovery.connection import IN_CLUSTER_URL
from kvdash.fleet.models import DiscoverySource
from kvdash.profiles.forms import typed


def _secret(label: str, help_text: str) -> forms.CharField:
    kept = "It is never shown again, and is kept until you change it or the URL."
    widget = forms.PasswordInput({"autocomplete": "new-password"})
    return forms.CharField(label=label, required=False, widget=widget, help_text=f"{help_text} {kept}")


def _certificate(help_text: str) -> forms.CharField:
    widget = forms.Textarea({"rows": 3, "spellcheck": "false"})
    return forms.CharField(label="CA certificate", required=False, widget=widget, help_text=help_text)


def _namespaces() -> forms.CharField:
    return typed("Namespaces", "Separated by commas. Leave it empty for all.")


class KubernetesForm(forms.Form):
    name = typed("Name", placeholder="production")
    url = typed("API server", f"For the cluster that kvdash runs in, give {IN_CLUSTER_URL} and no token.")
    token = _secret("Token", "That of a service account which may list pods.")
    ca_certificate = _certificate("As PEM, or the certificate-authority-data of your kubeconfig.")
    namespaces = _namespaces()
    selector = typed(
        "Label selector", "As for kubectl -l. Pods that start no engine are passed over.", placeholder="app=vllm"
    )
    group_by = typed(
        "Service label", "Optional. Without it, the pods of one Deployment or other controller are one service."
    )


class PrometheusForm(forms.Form):
    name = typed("Name", placeholder="monitoring")
    url = typed("URL", "Where a worker reaches it.", placeholder="http://prometheus:9090")
    username = typed("User name", "Only for basic authentication.")
    token = _secret("Token or password", "If it needs one.")
    ca_certificate = _certificate("As PEM, if an authority of your own signed its certificate.")
    namespaces = _namespaces()
    selector = typed(
        "Label matchers", "Optional. Without them, every server that it scrapes is watched.", placeholder='job="vllm"'
    )
    group_by = typed(
        "Service label", "Optional. Without it, pods are grouped by their names, and other targets by job and model."
    )


FORMS: dict[str, type[forms.Form]] = {
    DiscoverySource.Kind.KUBERNETES: KubernetesForm,
    DiscoverySource.Kind.PROMETHEUS: PrometheusForm,
}
