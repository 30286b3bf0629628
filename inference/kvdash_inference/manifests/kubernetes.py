"""A pod's spec, with the ConfigMaps that it draws on. No Secret is ever opened."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from posixpath import join

from kvdash_inference.manifests.bundle import Bundle
from kvdash_inference.manifests.nodes import Block, Key, Scalar, extent_of
from kvdash_inference.manifests.pods import Container, Labels, Pod

_REFERENCE = re.compile(r"\$\$|\$\((\w+)\)")
_LABEL = re.compile(r"metadata\.(?:labels|annotations)\['(.*)'\]")
_ALSO_VARIABLES = {
    "leaderworkerset.sigs.k8s.io/size": "LWS_GROUP_SIZE",
    "leaderworkerset.sigs.k8s.io/worker-index": "LWS_WORKER_INDEX",
}
_LONGEST_VALUE = 65_536


def unknown_value(name: str) -> str:
    return f"${{{name}}}"


@dataclass(frozen=True)
class PodReader:
    bundle: Bundle
    resource: Block
    """The one that the pods belong to."""
    injected: Mapping[str, str] = field(default_factory=dict)
    """The variables that a controller adds."""

    def pod(self, spec: Block, count: int = 1) -> Pod:
        containers = [self.container(each, spec) for each in spec.blocks("containers")]
        return Pod(containers, node_labels(spec), count)

    def container(self, container: Block, spec: Block) -> Container:
        environment, missing = self.environment(container)
        files, folders = self._mounted(container, spec)
        words = [*container.texts("command"), *container.texts("args")]
        return Container(
            name=container.text("name"),
            image=container.text("image"),
            words=[_expanded(word, environment) for word in words],
            has_program=bool(container.texts("command")),
            environment=environment,
            missing_environment=missing,
            files=files,
            folders=folders,
            resources=resources_of(container.block("resources")) | self._claimed(container, spec),
            arguments=None if words else Key(container, "args"),
        )

    def environment(self, container: Block) -> tuple[dict[str, str], str]:
        """Also the name of a ConfigMap of variables that the manifest lacks."""
        variables, missing = dict(self.injected), ""
        for source in container.blocks("envFrom"):
            prefix = source.text("prefix")
            if reference := source.block("configMapRef"):
                data = self._config_map(reference.text("name"))
                missing = reference.text("name") if data is None else missing
                variables |= {prefix + name: text for name, text in (data or {}).items()}
            elif secret := self.bundle.find("Secret", source.block("secretRef").text("name"), self.resource):
                names = (prefix + name for name in (*secret.block("data"), *secret.block("stringData")))
                variables |= {name: unknown_value(name) for name in names}
        for entry in container.blocks("env"):
            variables[entry.text("name")] = self._value(entry, variables)
        return variables, missing

    def _value(self, entry: Block, earlier: Mapping[str, str]) -> str:
        if not (origin := entry.block("valueFrom")):
            return _expanded(entry.text("value"), earlier)
        if label := _LABEL.fullmatch(origin.block("fieldRef").text("fieldPath")):
            return self.injected.get(_ALSO_VARIABLES.get(label[1], ""), unknown_value(entry.text("name")))
        reference = origin.block("configMapKeyRef")
        data = self._config_map(reference.text("name")) if reference else None
        return (data or {}).get(reference.text("key"), unknown_value(entry.text("name")))

    def _config_map(self, name: str) -> dict[str, str] | None:
        found = self.bundle.find("ConfigMap", name, self.resource)
        if not found:
            return None
        self.bundle.draw(found.block("data"))
        return found.block("data").text_items()

    def _mounted(self, container: Block, spec: Block) -> tuple[dict[str, str], dict[str, str]]:
        if not container.blocks("volumeMounts"):
            return {}, {}
        self.bundle.draw(spec.blocks("volumes"))
        volumes = {volume.text("name"): volume for volume in spec.blocks("volumes")}
        files, folders = {}, {}
        for mount in container.blocks("volumeMounts"):
            volume = volumes.get(mount.text("name"), Block())
            path, part = mount.text("mountPath").rstrip("/"), mount.text("subPath")
            for name, text in self._files_of(volume):
                if part in ("", name):
                    files[path if part else join(path, name)] = text
            if origin := join(volume.block("hostPath").text("path"), part).rstrip("/"):
                folders[path] = origin
        return files, folders

    def _files_of(self, volume: Block) -> Iterator[tuple[str, str]]:
        for source in (volume, *volume.block("projected").blocks("sources")):
            if reference := source.block("configMap"):
                data = self._config_map(reference.text("name")) or {}
                paths = {item.text("key"): item.text("path") for item in reference.blocks("items")}
                yield from ((paths.get(key, key), text) for key, text in data.items() if not paths or key in paths)

    def _claimed(self, container: Block, spec: Block) -> dict[str, list[str]]:
        """GPUs that come by dynamic resource allocation."""
        claims = {claim.text("name"): claim for claim in spec.blocks("resourceClaims")}
        for used in container.block("resources").blocks("claims"):
            name = claims.get(used.text("name"), Block()).text("resourceClaimTemplateName")
            template = self.bundle.find("ResourceClaimTemplate", name, self.resource) or Block()
            for request in template.block("spec", "spec", "devices").blocks("requests"):
                asked = request.block("exactly") or request
                gpus = claimed_gpus(asked.text("deviceClassName"), asked.text("count"))
                if gpus and asked.text("allocationMode") != "All":
                    return gpus
        return {}


def claimed_gpus(device_class: str, count: str) -> dict[str, list[str]]:
    """A claim, as the resource that would ask for the same."""
    maker = re.fullmatch(r"gpu\.(\w+\.com)", device_class)
    return {f"{maker[1]}/gpu": [count or "1"]} if maker else {}


def resources_of(resources: Block) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for bound in ("limits", "requests"):
        for name, amount in resources.block(bound).text_items().items():
            found.setdefault(name, []).append(amount)
    return found


def node_labels(spec: Block) -> Labels:
    required = spec.block("affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution")
    labels = labels_of_terms(required.blocks("nodeSelectorTerms"))
    if node := spec.text("nodeName"):
        labels["kubernetes.io/hostname"] = [node]
    return labels | {key: [value] for key, value in spec.block("nodeSelector").text_items().items()}


def labels_of_terms(terms: list[Block]) -> dict[str, list[str]]:
    """A node must match any one of the terms."""
    labels: dict[str, list[str]] = {}
    for term in terms:
        for expression in term.blocks("matchExpressions"):
            if expression.text("operator") == "In":
                labels.setdefault(expression.text("key"), []).extend(expression.texts("values"))
    return labels


def _expanded(text: str, variables: Mapping[str, str]) -> str:
    """Kubernetes fills in `$(NAME)`, and takes `$$` for the `$` that a shell is to see."""
    if "$" not in text:
        return text
    room = _LONGEST_VALUE

    def value(found: re.Match[str]) -> str:
        nonlocal room
        filled = variables.get(found[1], found[0]) if found[1] else "$"
        room -= len(filled)
        return filled if room >= 0 else found[0]

    return Scalar.at(_REFERENCE.sub(value, text), extent_of(text))
