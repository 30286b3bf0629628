import json
import random

import pytest
import yaml

from kvdash_inference.advice.diff.server_json import servers_from_json, servers_to_json
from kvdash_inference.errors import InputError
from kvdash_inference.manifests.files import load_manifest
from kvdash_inference.manifests.nodes import Source
from kvdash_inference.manifests.reading import read_manifest, read_pod
from support.manifests import IMAGE, MODEL, deployment, manifest, only_server, service, with_container, with_script
from support.project import ROOT

EVERY_FORMAT = (ROOT / "tests/inference/manifests/formats.yaml").read_text()
GPU = "\nresources: {limits: {nvidia.com/gpu: 1}}"
FROM_SECRET = "env: [{name: N, valueFrom: {secretKeyRef: {name: s, key: k}}}]"


@pytest.mark.parametrize(
    ("script", "length"),
    [
        ('if [ "$A" = yes ]; then N=1; elif [ -z "$B" ]; then N=2; else N=3; fi', 2),
        ('N=4\n[ -n "$UNSET" ] && N=5\n[[ "$N" -gt 9 ]] || N=$((N * (1 + 1)))', 8),
        ("N=$(( ${A:-${B:-3}} * 2 ))", 6),
        ('N=7; F="${N:+--enforce-eager}"; echo vllm serve other', 7),
        ("python3 - <<EOF\nprint('it is\nEOF\nN=9", 9),
    ],
)
def test_a_script_is_followed_as_a_shell_would_run_it(script, length):
    server = only_server(with_script(f'{script}\nLINE="vllm serve m --max-model-len $N"\nexec $LINE'))
    assert (server.model, server.settings) == ("m", {"max_model_len": length})


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (with_script("N=1\nif [ -f /big ]; then N=2; fi\nvllm serve m --max-model-len $N"), "uses ${N}"),
        (with_script("vllm serve m --max-model-len ${N:-1}", FROM_SECRET), "uses ${N}"),
        (with_script("vllm serve m -tp ${N:-1}", "envFrom: [{configMapRef: {name: far}}]"), "far may override"),
        (with_script("if nvidia-smi; then vllm serve m -tp 2; else vllm serve m; fi"), "chooses between"),
        (with_script("vllm serve m -tp $(nvidia-smi -L | wc -l)"), "a command's output"),
        (with_script("vllm serve 'm"), "never closes"),
        (with_script("vllm serve m --nnodes 2"), "joins 2 pods"),
        (with_container("image: ours/llm\ncommand: [./start.sh]" + GPU), "No command"),
        (with_container(f"image: {IMAGE}"), "No command"),
        (with_container(f"image: {IMAGE}\nargs: [m, stray]"), "No command"),
        (with_container(f"image: {IMAGE}\nargs: [m]\nresources: {{limits: {{google.com/tpu: 4}}}}"), "google.com/tpu"),
        (deployment(gpus="{{ .Values.gpus }}"), "Line 17: The number of GPUs"),
        ("kind: LeaderWorkerSet\nspec: {leaderWorkerTemplate: {size: two}}", "size must be"),
        ("kind: InferenceService\nspec: {model: {name: m}, engine: {minReplicas: 1}}", "does not read the kind"),
        (deployment("-tp 2").replace("Deployment", "Novel"), "joins 2 pods"),
        ("kind: LLMInferenceService\nspec: {baseRefs: [{name: far}]}", "baseRefs"),
        ("services: {a: {extends: {file: b.yaml, service: b}}}", "another file"),
        (f"kind: Novel\nspec: {{workers: [{{image: '{IMAGE}'}}]}}", "No command"),
    ],
)
def test_a_server_that_cannot_be_read_says_why_and_hides_no_other(text, reason):
    unread, other = manifest(f"{text}\n---\n{deployment(name='other')}").servers
    assert reason in unread.error
    assert other.error is None


def test_what_starts_no_engine_is_no_server_and_is_named_if_it_takes_a_gpu():
    texts = [
        with_container("image: ollama/ollama" + GPU),
        with_container("image: lmcache/vllm-openai\ncommand: [lmcache_server, --port, '80']"),
        with_container("image: ours/load\nargs: [--model, m]"),
        with_container(f"image: {IMAGE}\ncommand: [python, train.py]" + GPU, kind="Job"),
    ]
    read = manifest("".join(texts))
    assert (read.servers, read.others) == ([], ["chat", "chat"])


def test_flags_after_a_shells_script_never_reach_the_engine():
    server = only_server(with_container(f"image: {IMAGE}\ncommand: [sh, -c]\nargs: [vllm serve m, -tp, '2']"))
    assert (server.settings, server.notes[0].code) == ({}, "flags_not_passed")


@pytest.mark.parametrize(
    ("image", "version"),
    [
        ("registry:5000/vllm/vllm-openai:v0.10.2-cu129", "0.10.2"),
        ("rocm/vllm:rocm7.0.0_vllm_0.11.1_20251103", "0.11.1"),
        ("vllm/vllm-openai", "latest"),
        ("vllm/vllm-openai@sha256:0123", None),
        ("lmcache/vllm-openai:v0.3.9", None),
        ("nvcr.io/nvidia/vllm:25.09-py3", None),
        ("nvcr.io/nvidia/ai-dynamo/vllm-runtime:0.5.0", None),
        ("ours/vllm-openai:v0.10.0-cu128-lmcache-0.3.2", "0.10.0"),
        ("ours/vllm-patched:0.11.0", "0.11.0"),
        ("ours/vllm-patched:0.1.0", None),
        ("ours/vllm-patched:1.4.2", None),
        ("vllm/vllm-openai:v1.4.2", "1.4.2"),
    ],
)
def test_a_version_is_taken_only_from_a_tag_that_is_one(image, version):
    assert only_server(deployment(image=image)).engine_version == version


@pytest.mark.parametrize(
    ("label", "gpu"),
    [
        ("nvidia.com/gpu.product: NVIDIA-A100-SXM4-80GB", "A100-80GB"),
        ("cloud.google.com/gke-accelerator: nvidia-tesla-a100", "A100-40GB"),
        ("node.kubernetes.io/instance-type: g6e.12xlarge", "L40S"),
        ("node.kubernetes.io/instance-type: Standard_NC24ads_A100_v4", "A100-80GB-PCIe"),
        ("node.kubernetes.io/instance-type: BM.GPU.H100.8", "H100-80GB"),
        ("node.kubernetes.io/instance-type: t4g.large", None),
        ("cloud.google.com/compute-class: gpu-l4-24gb-x8", "L4"),
        ("karpenter.sh/nodepool: gpu-pool-2", None),
        ("gpu-type: a100", "a100"),
        ("nvidia.com/gpu.product: NVIDIA-Z900", "NVIDIA-Z900"),
    ],
)
def test_a_node_label_selects_the_card(label, gpu):
    assert only_server(deployment().replace("nvidia.com/gpu.product: NVIDIA-L40S", label)).gpu == gpu


def test_a_version_that_the_script_installs_replaces_the_images():
    script = '# pip install vllm==0.9.0\npip install my-vllm==0.3.0 "vllm[audio]==0.20.1"\nvllm serve m'
    assert only_server(with_script(script)).engine_version == "0.20.1"


@pytest.mark.parametrize("script", ['A="-tp 2"; vllm serve m $A', 'A=m; A="$A -tp 2"; vllm serve $A'])
def test_a_variable_may_hold_a_short_flag_and_the_model(script):
    server = only_server(with_script(script))
    assert (server.model, server.settings) == ("m", {"tensor_parallel_size": 2})


def test_a_script_that_counts_the_gpus_finds_those_that_it_asks_for():
    script = "N=$(nvidia-smi --list-gpus | wc -l)\nvllm serve m -tp $N"
    assert only_server(with_script(script, GPU.replace("1", "4"))).settings == {"tensor_parallel_size": 4}


@pytest.mark.parametrize(
    ("devices", "gpus"),
    [
        ("device_ids: ['0,1', '2']", 3),
        ("device_ids: ['${CARDS:-0,1}']", 2),
        ("device_ids: ['${CARDS}']", None),
        ("count: '${CARDS:-2}'", 2),
        ("count: '${CARDS:-all}'", None),
    ],
)
def test_a_compose_services_cards_and_replicas_may_be_lists_and_variables(devices, gpus):
    server = only_server("services:" + service("a", devices=devices, more="scale: ${COPIES:-3}"))
    assert (server.error, server.gpus, server.replicas) == (None, gpus, 3)


def test_containers_that_draw_on_too_many_values_are_unknown(monkeypatch):
    monkeypatch.setattr("kvdash_inference.manifests.bundle.MOST_DRAWN_VALUES", 3)
    drawing = with_container(f"image: {IMAGE}\nargs: [m]\nenvFrom: [{{configMapRef: {{name: c}}}}]")
    first, second = manifest(drawing * 2 + "kind: ConfigMap\nmetadata: {name: c}\ndata: {A: a, B: b}").servers

    assert first.error is None
    assert "more than the limit of 3 values" in second.error


def test_an_empty_file_is_empty_text_and_logs_nothing(caplog):
    assert (Source.of("a.yaml", b"").text, caplog.text) == ("", "")


def test_of_several_cards_the_smallest_counts():
    terms = "[{matchExpressions: [{key: gpu-type, operator: In, values: [h200, l4]}]}]"
    required = f"requiredDuringSchedulingIgnoredDuringExecution: {{nodeSelectorTerms: {terms}}}"
    affinity = f"affinity: {{nodeAffinity: {{{required}}}}}"
    assert only_server(with_container(f"image: {IMAGE}\nargs: [m]", affinity)).gpu == "L4"


def test_an_autoscaler_decides_the_replicas_and_namesakes_are_told_apart():
    scaler = "kind: HorizontalPodAutoscaler\nmetadata: {namespace: a}\n"
    scaler += "spec: {scaleTargetRef: {kind: Deployment, name: chat}, minReplicas: 2, maxReplicas: 9}"
    a, b = (deployment(replicas=5).replace("metadata:", f"metadata:\n  namespace: {each}") for each in "ab")

    read = [(each.name, each.replicas, each.counted_replicas) for each in manifest(a + b + scaler).servers]
    assert read == [("a/chat", None, 2), ("b/chat", 5, 5)]


def test_servers_share_a_card_where_the_file_puts_them_on_one():
    services = [service("a"), service("b", "-tp 2", devices="count: all"), service("c", devices='device_ids: ["1"]')]
    services += [service("d", more="profiles: [extra]"), service("e", devices='device_ids: ["7"]', more="scale: 2")]
    sharing = {each.name: each.sharing for each in manifest("services:" + "".join(services)).servers}
    in_one_pod = manifest(with_script("vllm serve m --port 1 &\nvllm serve n --port 2", GPU) + deployment(replicas=2))

    assert sharing == {"a": (("b",),), "b": (("a",), ("c",)), "c": (("b",),), "d": (("a", "b"),), "e": (("e",),)}
    assert [each.sharing for each in in_one_pod.servers] == [(("chat-2",),), (("chat-1",),), ()]


def test_a_running_pod_is_read_in_one_call():
    spec = yaml.safe_load(deployment("--max-model-len 8192", card=None).removesuffix("---\n"))["spec"]["template"]
    pod = spec | {"metadata": {"name": "chat-0", "annotations": {"leaderworkerset.sigs.k8s.io/size": "2"}}}

    [server] = read_pod(pod, {"nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3"})
    assert (server.name, server.model, server.gpu, server.gpus) == ("chat-0", MODEL, "H100-80GB", 2)
    assert (server.engine_version, server.settings) == ("0.19.0", {"max_model_len": 8192})


@pytest.mark.parametrize(
    "text",
    [
        with_script(
            "vllm serve m --api-key zk3 --hf-token=zk3 --made-up zk3", "env: [{name: VLLM_API_KEY, value: zk3}]"
        ),
        with_script("vllm serve m --served-model-name $N", FROM_SECRET)
        + "kind: Secret\nmetadata: {name: s}\nstringData: {k: zk3}",
        with_script("vllm serve https://user:zk3@example.org/m"),
        with_script("vllm serve m --api-key zk3 'zk3"),
        "kind: LLMInferenceService\nspec: {model: {uri: 'https://example.org/m?sig=zk3', name: 'a:zk3@b.org/c'}}",
        "servingEngineSpec: {vllmApiKey: zk3, modelSpec: [{name: a, modelURL: m, hf_token: zk3}]}",
        deployment(gpus="zk3"),
    ],
)
def test_no_secret_is_kept(text):
    assert "zk3" not in json.dumps(servers_to_json(manifest(text).servers))


def test_servers_come_back_from_their_json_as_they_were_and_without_secrets():
    servers = manifest(
        EVERY_FORMAT + "---\nservices:" + service("a") + "\n---\n" + with_script("vllm serve 'm")
    ).servers
    again = servers_from_json(json.loads(json.dumps(servers_to_json(servers))))

    assert (again, [each.places for each in again]) == (servers, [each.places for each in servers])
    assert "zk3" not in servers_from_json([{"name": "a", "engine": "vllm", "flags": "--api-key zk3"}])[0].flags


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: f"```yaml\n{text}```\n".replace("  ", " \N{NO-BREAK SPACE}").encode("utf-8-sig"),
        lambda text: json.dumps({"kind": "List", "items": list(filter(None, yaml.safe_load_all(text)))}, indent="\t"),
    ],
)
def test_a_file_reads_alike_however_it_was_saved(saved):
    text = deployment("--max-model-len 8192")
    assert read_manifest([Source.of("", saved(text))]).servers == manifest(text).servers


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("kind: A\n  b: zk3: c", "llm.yaml: Line 2: this is not valid YAML"),
        ("kind: A\n{{- if .Values.on }}\nb: c", "Line 2: this is a chart's template"),
        ("replicaCount: 1", "neither Kubernetes resources nor"),
        (
            "a: &a [x, x]\n"
            + "".join(
                f"{b}: &{b} [*{a}, *{a}, *{a}, *{a}]\n" for a, b in zip("abcdefghijk", "bcdefghijkl", strict=True)
            ),
            "values",
        ),
    ],
)
def test_a_file_that_cannot_be_read_says_why(text, reason):
    with pytest.raises(InputError, match=reason):
        manifest(text)


def test_nothing_is_read_from_outside_the_manifests_folder(tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "outside.env").write_text("MODEL=outside")
    (tmp_path / "app/compose.yaml").write_text(
        "services: {a: {entrypoint: [sh, -c, 'vllm serve $$MODEL'], env_file: ../outside.env}}"
    )
    assert "does not define" in load_manifest(["app"], tmp_path).servers[0].error


def test_a_value_of_any_wrong_type_raises_nothing():
    generator = random.Random(0)
    for document in yaml.safe_load_all(EVERY_FORMAT):
        for _ in range(25):
            damaged = json.loads(json.dumps(document))
            node, key = damaged, generator.choice(list(damaged))
            while node[key] and isinstance(node[key], dict | list) and generator.random() < 0.85:
                node = node[key]
                key = generator.choice(list(node) if isinstance(node, dict) else range(len(node)))
            node[key] = generator.choice([None, "", "x", "0", "-1", [], [[]], [None], {}, {"a": None}])
            servers = manifest(json.dumps(damaged) + "\n---\n" + deployment(name="other")).servers
            assert servers[-1].name == "other"
