import json
import re
from pathlib import Path

import pytest

from kvdash_inference.manifests.files import load_manifest
from support.manifests import MODEL, manifest, only_server

EVERY_FORMAT = Path(__file__).with_name("formats.yaml").read_text()
SIZES = ("tensor_parallel_size", "data_parallel_size", "pipeline_parallel_size")


def test_every_format_gives_the_same_server_and_the_line_of_its_values():
    servers, lines = manifest(EVERY_FORMAT).servers, ["", *EVERY_FORMAT.splitlines()]

    assert len(servers) == 17
    for server in servers:
        read = server.error, server.model, server.settings["max_model_len"], server.ranks, server.gpus
        assert read == (None, MODEL, 8192, 2, 2), server.name
        assert re.search(r"8192|len \$N", lines[server.places["max_model_len"].line]), server.name
    assert [each.name for each in servers if each.pods == 2] == ["two-nodes", "leader-and-worker", "ray-fleet"]


def test_real_manifests_give_their_labelled_servers(shared_data):
    folder = shared_data / "manifests"
    for row in map(json.loads, (folder / "expected.jsonl").read_text().splitlines()):
        servers = load_manifest([row["file"]], folder).servers
        assert len(servers) == len(row["servers"]), row["file"]
        for server, expected in zip(servers, row["servers"], strict=True):
            read = vars(server) | dict.fromkeys(SIZES, 1) | {"max_model_len": None, **server.settings}
            expected.pop("debatable", None)
            assert {name: read[name] for name in expected} == expected, row["file"]


def test_the_production_stack_is_read_as_its_chart_reads_it():
    server = only_server("""
        servingEngineSpec:
          modelSpec:
          - {name: a, modelURL: m, maxModelLen: 100, vllmConfig: {pipelineParallelSize: 2}}
    """)

    assert server.settings == {"enable_prefix_caching": False}
    assert [note.message.split()[5] for note in server.notes] == ["maxModelLen", "pipelineParallelSize"]


def test_llm_d_spreads_data_parallel_ranks_over_pods():
    server = only_server("""
        multinode: true
        modelArtifacts: {uri: "hf://m"}
        prefill:
          parallelism: {data: 16, dataLocal: 8}
          containers:
          - command: [sh, -c]
            args: ["vllm serve m --data-parallel-size $((LWS_GROUP_SIZE * DP_SIZE_LOCAL)) -tp $TP_SIZE"]
    """)

    assert (server.name, server.ranks, server.pods, server.gpus) == ("prefill", 16, 2, 16)


def test_a_compose_file_takes_values_and_scripts_from_beside_itself():
    server = only_server(
        """
        services:
          llm:
            image: vllm/vllm-openai:${TAG}
            env_file: llm.env
            entrypoint: [bash, /start.sh]
            command: --max-model-len ${LENGTH:-100}
            volumes: ["./start.sh:/start.sh:ro"]
        """,
        _env="TAG=v0.20.0\nLENGTH='4096'  # enough",
        llm_env="MODEL=m",
        start_sh='exec vllm serve "$MODEL" "$@"',
    )

    assert (server.engine_version, server.model, server.settings) == ("0.20.0", "m", {"max_model_len": 4096})
    assert server.places["max_model_len"] == (".env", 2)


def test_kserves_own_name_for_the_length_is_read():
    model = "{modelFormat: {name: huggingface}, args: [--model_id, m, --max_length=100, --http_port=80]}"
    server = only_server(f"kind: InferenceService\nspec: {{predictor: {{model: {model}}}}}")
    assert (server.model, server.settings, server.flags) == ("m", {"max_model_len": 100}, "")


def test_a_compose_service_extends_another():
    text = "services:\n  a: {image: vllm/vllm-openai, command: m, gpus: all}\n  b: {extends: a, command: n}"
    assert [(each.model, each.engine_version) for each in manifest(text).servers] == [("m", "latest"), ("n", "latest")]


@pytest.mark.parametrize(
    "text",
    [
        "kind: Model\napiVersion: kubeai.org/v1\nspec: {engine: OLlama, url: 'ollama://m'}",
        "kind: InferenceService\nspec: {predictor: {model: {modelFormat: {name: sklearn}}}}",
        "kind: InferenceService\nspec: {predictor: {huggingface: {args: [--backend, huggingface]}}}",
        "servingEngineSpec: {enableEngine: false, modelSpec: [{name: a, modelURL: m}]}",
        "catalog: {a: {enabled: false, url: 'hf://m'}}",
    ],
)
def test_what_is_off_or_runs_another_engine_is_no_server(text):
    assert manifest(text).servers == []


STACK = "{servingEngineSpec: {modelSpec: [{name: a, modelURL: m, vllmConfig: {maxModelLen: 100}}]}}"


@pytest.mark.parametrize(
    "text",
    [
        f"vllm-stack: {STACK}",
        f"kind: HelmRelease\nspec: {{values: {STACK}}}",
        f"kind: Application\nspec: {{sources: [{{helm: {{valuesObject: {{stack: {STACK}}}}}}}]}}",
        f"kind: Application\nspec:\n  source:\n    helm:\n      values: |\n        {STACK}",
    ],
)
def test_a_charts_values_are_found_in_a_parent_chart_or_a_release(text):
    assert only_server(text).places["max_model_len"].line == len(text.splitlines())


def test_a_releases_values_that_cannot_be_read_are_not_skipped():
    assert "not valid YAML" in only_server("kind: HelmChart\nspec: {valuesContent: 'servingEngineSpec: ['}").error


def test_llm_d_fills_in_the_models_name_and_has_an_accelerator_for_each_role():
    decode, encode = manifest("""
        modelArtifacts:
          name: org/m
          uri: hf://"{{ .Values.modelArtifacts.name }}"
        decode: {containers: [{modelCommand: vllmServe}]}
        encode: {containers: [{modelCommand: vllmServe}], accelerator: {type: google}}
    """).servers

    assert (decode.model, decode.places["model"].line, decode.error) == ("org/m", 3, None)
    assert "google.com/tpu" in encode.error


def test_kserves_runtime_draft_model_adapters_and_claim_are_read():
    def served(spec, metadata="{}"):
        return only_server(f"kind: LLMInferenceService\nmetadata: {metadata}\nspec: {{{spec}}}")

    draft = "{method: eagle3, numSpeculativeTokens: 3, speculator: {model: {uri: 'hf://org/head'}}}"
    own_command = "{name: main, command: [sh, -c, vllm serve m $VLLM_ADDITIONAL_ARGS]}"
    claim = "{serving.kserve.io/exp-dra-device-class: gpu.nvidia.com, serving.kserve.io/exp-dra-device-count: 2}"

    assert served("runtime: kserve-llm-sglang, model: {uri: 'hf://m'}").engine == "sglang"
    assert served(f"speculativeDecoding: {draft}").settings["spec_model"] == "org/head"
    assert served("model: {lora: {adapters: [{name: a}]}}").settings == {"enable_lora": True}
    assert served(f"template: {{containers: [{own_command}]}}").error is None
    assert served("replicas: 1", f"{{annotations: {claim}}}").gpus == 2


@pytest.mark.parametrize(
    "given",
    [
        "runtime_env: {pip: [vllm==0.19.0], env_vars: {MODEL_ID: m, TENSOR_PARALLELISM: '2', HF_TOKEN: zk3}}",
        "runtime_env: {pip: {packages: [vllm==0.19.0]}}, args: {model: m, tensor-parallel-size: 2, own: zk3}",
    ],
)
def test_a_ray_application_with_its_own_code_is_read_by_its_names_and_warned_of(given):
    server = only_server(f"""
        kind: RayService
        spec:
          serveConfigV2: |
            applications: [{{import_path: "app:model", deployments: [{{num_replicas: 2}}], {given}}}]
          rayClusterConfig:
            workerGroupSpecs:
            - {{replicas: 1, template: {{spec: {{containers: [{{resources: {{limits: {{nvidia.com/gpu: 4}}}}}}]}}}}}}
    """)

    assert (server.model, server.engine_version, server.ranks, server.gpus, server.replicas) == ("m", "0.19.0", 2, 2, 2)
    assert [note.code for note in server.notes] == ["application_assumed"]
    assert "zk3" not in repr(server)


def test_an_autoscaler_of_one_role_leaves_the_other_as_it_is():
    servers = manifest("""
        kind: PodAutoscaler
        spec:
          scaleTargetRef: {kind: StormService, name: s}
          subTargetSelector: {roleName: decode}
          minReplicas: 3
        ---
        kind: StormService
        metadata: {name: s}
        spec:
          template:
            spec:
              roles:
              - {name: prefill, replicas: 2, template: &pod {spec: {containers: [{command: [vllm, serve, m]}]}}}
              - {name: decode, replicas: 5, template: *pod}
    """).servers

    assert [(each.replicas, each.counted_replicas) for each in servers] == [(2, 2), (None, 3)]


def test_a_groups_size_reaches_the_command_through_its_annotation():
    server = only_server("""
        kind: LeaderWorkerSet
        spec:
          leaderWorkerTemplate:
            size: 3
            workerTemplate:
              spec:
                containers:
                - command: [vllm, serve, m, -pp, $(SIZE)]
                  env:
                  - name: SIZE
                    valueFrom: {fieldRef: {fieldPath: "metadata.annotations['leaderworkerset.sigs.k8s.io/size']"}}
    """)
    assert server.settings == {"pipeline_parallel_size": 3}


def test_vllms_own_chart_names_its_cards():
    values = "image: {repository: vllm/vllm-openai, command: [vllm, serve, m]}\ngpuModels: [NVIDIA-L4]"
    assert only_server(values).gpu == "L4"
