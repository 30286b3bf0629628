"""What an admin types for a source, from however it was copied."""

import base64
import re
import ssl
from collections.abc import Sequence

from kvdash.fleet.watching.addresses import read_url
from kvdash_inference.errors import InputError

IN_CLUSTER_URL = "https://kubernetes.default.svc"
"""The only address to which kvdash sends the token of its own service account."""
MAX_NAMESPACES = 20

_EXAMPLES = {"kubernetes": "https://cluster.example.com:6443", "prometheus": "http://prometheus:9090"}
_ENDPOINT = re.compile(r"(/(api|api/v1(/query)?|graph|query))?/*$")
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----([^-]+)-----END CERTIFICATE-----")
_NAMESPACE = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")
_MATCHER = r'[a-zA-Z_]\w*\s*(=|!=|=~|!~)\s*"([^"\\]|\\.)*"'
_SELECTORS = {
    "kubernetes": (r"[\w./=!(), -]*", "written as for kubectl -l, such as app=vllm,tier!=test"),
    "prometheus": (rf"({_MATCHER}(\s*,\s*{_MATCHER})*)?", 'written as in PromQL, such as job="vllm",cluster=~"eu-.*"'),
}
_LABELS = {"kubernetes": r"([a-z0-9.-]+/)?[\w.-]+", "prometheus": r"[a-zA-Z_]\w*"}


def read_kind(given: str) -> str:
    if (kind := given.strip().lower()) not in _EXAMPLES:
        raise InputError(f"kind must be {' or '.join(_EXAMPLES)}, not {given!r:.64}.", field="kind")
    return kind


def source_url(kind: str, given: str) -> str:
    url = read_url(given, _EXAMPLES[kind], credential="a token")
    return str(url.origin()) + _ENDPOINT.sub("", url.raw_path, count=1)


def read_certificates(given: str) -> str:
    """PEM, or its base64 as in a kubeconfig. Only certificates are kept, never a key pasted with them."""
    if not given.strip():
        return ""
    try:
        text = given if "-----" in given else base64.b64decode(given).decode()
        bodies = (base64.b64decode(body) for body in _CERTIFICATE.findall(text))
        certificates = "".join(map(ssl.DER_cert_to_PEM_cert, bodies))
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=certificates)
    except (ValueError, ssl.SSLError) as error:
        message = "ca_certificate must be a PEM certificate, or a kubeconfig's certificate-authority-data."
        raise InputError(message, field="ca_certificate") from error
    return certificates


def read_namespaces(given: Sequence[str]) -> list[str]:
    names = sorted({name for each in given for name in re.findall(r"[^\s,;]+", each.lower())})
    if wrong := next((name for name in names if not _NAMESPACE.fullmatch(name)), None):
        raise InputError(f"namespaces must be names of namespaces, not {wrong!r:.64}.", field="namespaces")
    if len(names) > MAX_NAMESPACES:
        message = f"namespaces has more than {MAX_NAMESPACES} names. Leave it empty for all, and use a selector."
        raise InputError(message, field="namespaces")
    return names


def read_selector(kind: str, given: str) -> str:
    selector = given.strip().removeprefix("{").removesuffix("}").strip(" ,")
    pattern, expected = _SELECTORS[kind]
    if not re.fullmatch(pattern, selector, re.ASCII):
        raise InputError(f"selector must be {expected}.", field="selector")
    return selector


def read_label(kind: str, given: str) -> str:
    if (label := given.strip()) and not re.fullmatch(_LABELS[kind], label, re.ASCII):
        raise InputError(f"group_by must be the name of one label, not {given!r:.64}.", field="group_by")
    return label
