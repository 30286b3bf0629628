from dataclasses import replace

import pytest

from kvdash_inference.advice.diff.editing import with_edits
from kvdash_inference.advice.diff.markdown import as_markdown
from kvdash_inference.advice.diff.options import DiffOptions
from kvdash_inference.advice.diff.report import diff
from kvdash_inference.advice.diff.running import RunningServer
from kvdash_inference.advice.lookup import BatchLookup
from kvdash_inference.advice.request import Hardware
from kvdash_inference.errors import InputError
from kvdash_inference.manifests.edits import TextEdit, applied
from kvdash_inference.metrics.facts import Facts
from support.manifests import IMAGE, MODEL, deployment, manifest, service, with_container

LOOKUP = BatchLookup()
# 147,456 bytes a token, so that these 10,000 blocks are 21.97 GiB.
RUNNING = RunningServer(
    "chat",
    "/servers/1",
    "vllm",
    Facts("0.19.0", MODEL, num_blocks=10_000, settings={"max_model_len": 8192, "gpu_memory_utilization": 0.9}),
    model=None,
    hardware=Hardware("L40S"),
    counts_blocks=True,
    peak_usage=0.8,
    peak_running=30,
    observed_s=7 * 86_400,
)
SGLANG = deployment(
    "--tp=1 --mem-fraction-static=0.85", model=f"--model-path={MODEL}", image="lmsysorg/sglang:v0.5.9"
).replace("[vllm, serve]", "[python3, -m, sglang.launch_server]")
SELECTOR = "nodeSelector: {nvidia.com/gpu.product: NVIDIA-L40S}"
VISIBLE = "        env: [{name: CUDA_VISIBLE_DEVICES, value: 0}]\n        resources:"


def report(text, old=None, running=None, **options):
    read, before = manifest(text), None if old is None else manifest(old).servers
    answer = diff(read.servers, before, DiffOptions.from_json(options), LOOKUP, running and {"chat": running}.get)
    return with_edits(answer, read)


def server(text, old=None, **options):
    return report(text, old, **options)["servers"][0]


def remedied(text, remedy):
    edits = (TextEdit(*(each[name] for name in TextEdit._fields)) for each in remedy["edits"])
    return applied(manifest(text).sources[0], edits).text


def changes(text, old, **options):
    return {each["name"]: (each["before"], each["after"]) for each in server(text, old, **options)["changes"]}


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        (deployment("--tensor-parallel-size=4", gpus=2), 18, "needs 4 GPUs (TP 4), and a replica asks for 2"),
        (deployment("--max-model-len=40960", card="NVIDIA-L4"), 15, "40,960 tokens were asked for"),
        (deployment("--port=80 --swap-space=4", image="vllm/vllm-openai:v0.36.0"), 16, "has no --swap-space"),
        (deployment("--disable-log-requests", image="vllm/vllm-openai:v0.26.0"), 15, "has no --disable-log"),
        (deployment("--cuda-graph-sizes 1 2 4"), 16, "has no --cuda-graph-sizes"),
        (deployment("--task generate"), 16, "has no --task"),
        (deployment("--dtype bf16"), 16, "--dtype"),
        (deployment("-tp 2", model="Qwen/Qwen3-32B", card="NVIDIA-L4"), 19, "needs 2 GPUs"),
    ],
)
def test_a_refusal_has_its_line_and_each_edit_makes_the_file_start(text, line, cause):
    refused = server(text)

    assert (refused["verdict"], refused["result"]["verdict"], refused["line"]) == ("refused", "refused", line)
    assert cause in refused["summary"]
    assert refused["remedies"]
    for remedy in refused["remedies"]:
        assert server(remedied(text, remedy))["verdict"] == "fits", remedy["summary"]


@pytest.mark.parametrize(
    ("text", "first"),
    [
        (deployment("-tp 3", gpus=3), "Split its GPUs as PP 3."),
        (deployment("-tp 3", gpus=2), "Split its GPUs as TP 2."),
        (deployment("--dtype bfloat16", model="Qwen/Qwen3-0.6B", card="Tesla-T4"), "Leave out dtype."),
        (deployment("--disable-log-requests"), "Write --disable-log-requests as --no-enable-log-requests."),
        (with_container(f"image: {IMAGE}\nargs: [{MODEL}, --disable-log-requests]", SELECTOR), "Write"),
        (deployment("--task generate"), "Use vLLM 0.12.0, the newest that takes its flags."),
        (deployment("-tp 2", gpus=2).replace("        resources:", VISIBLE), "Give each replica 2 GPUs."),
        (SGLANG.replace("--tp=1", "--tp=2"), "Give each replica 2 GPUs."),
        (SGLANG.replace("0.85", "0.3"), "Raise"),
    ],
)
def test_what_stops_an_engine_at_once_is_mended_in_the_file(text, first):
    remedy = server(text)["remedies"][0]

    assert remedy["summary"].startswith(first)
    assert server(remedied(text, remedy))["verdict"] == "fits"


def test_a_larger_card_is_one_that_the_label_can_select():
    text = deployment("--max-model-len=40960").replace(
        "nvidia.com/gpu.product: NVIDIA-L40S", "cloud.google.com/gke-accelerator: nvidia-l4"
    )
    assert "nvidia-tesla-a100" in [edit["new"] for each in server(text)["remedies"] for edit in each["edits"]]


@pytest.mark.parametrize(
    ("text", "verdict", "cause"),
    [
        (deployment(card=None), "unknown", "names no card"),
        (deployment(card="NVIDIA-Z900"), "unknown", "a card that is not known"),
        (deployment("--served-model-name qwen3-8b", model="/models/Qwen3-8B-int3"), "unknown", "--model chat="),
        (deployment("--made-up", image="ours/llm:1"), "unknown", "none that kvdash knows takes its flags"),
        (deployment("-tp 4", gpus=2, card=None, model="/m"), "refused", "needs 4 GPUs"),
        (deployment("--made-up", card=None), "refused", "has no --made-up"),
        (deployment("-tp 3", gpus=3), "refused", "does not divide"),
    ],
)
def test_without_a_check_a_server_is_unknown_unless_it_cannot_start_anyway(text, verdict, cause):
    answer = server(text)
    assert (answer["verdict"], "result" in answer) == (verdict, False)
    assert cause in answer["error"]


@pytest.mark.parametrize(("gpu", "card"), [(None, "A100-40GB"), ("H100-80GB", "A100-40GB"), ("A100-80GB", "A100-80GB")])
def test_a_label_without_a_size_means_the_smallest_such_card_unless_one_is_given(gpu, card):
    [answer] = report(deployment(card="A100"), gpu=gpu)["servers"]
    assert answer["request"]["hardware"]["gpu"] == card


@pytest.mark.parametrize(("gpu", "is_warned"), [("L40S", True), ("MI300X", False)])
def test_a_server_that_asks_for_amds_gpus_is_not_silently_checked_on_anothers(gpu, is_warned):
    [answer] = report(deployment(card=None).replace("nvidia.com/gpu", "amd.com/gpu"), gpu=gpu)["servers"]
    assert any("asks for AMD's" in each["message"] for each in answer["result"]["warnings"]) == is_warned


def test_a_flag_that_takes_anothers_place_in_a_script_is_one_edit():
    script = f"image: {IMAGE}\ncommand: [sh, -c, vllm serve {MODEL} --swap-space 4]"
    remedy = server(with_container(script, SELECTOR.replace("L40S", "L4")))["remedies"][0]

    assert [each["summary"] for each in remedy["edits"]] == ["change --swap-space 4 to --kv-cache-dtype=fp8"]


def test_a_claim_that_is_named_for_a_model_is_taken_to_hold_it():
    assert server(deployment(model="pvc://qwen3-8b-pvc"))["request"]["model"] == MODEL


def test_a_partitioned_node_gives_a_slice_which_another_label_does_not_mend():
    labels = "cloud.google.com/gke-accelerator: nvidia-a100-80gb, cloud.google.com/gke-gpu-partition-size: 1g.10gb"
    answer = server(with_container(f"image: {IMAGE}\nargs: [{MODEL}]", f"nodeSelector: {{{labels}}}"))

    assert (answer["verdict"], answer["card"]) == ("refused", "A100-80GB-MIG-1g.10gb")
    assert not any(remedy["edits"] for remedy in answer["remedies"] if remedy["summary"].startswith("Move to"))


def test_kubeais_card_is_changed_to_another_of_its_profiles():
    text = f"kind: Model\napiVersion: kubeai.org/v1\nspec: {{url: 'hf://{MODEL}', resourceProfile: 'nvidia-gpu-l4:1'}}"
    [move] = [each for each in server(text)["remedies"] if each["summary"].startswith("Move to")]

    assert move["edits"][0]["new"].startswith("nvidia-gpu-")
    assert server(remedied(text, move))["verdict"] == "fits"


@pytest.mark.parametrize(
    ("image", "verdict", "version"),
    [("ours/llm:1", "fits", "0.8.4"), ("vllm/vllm-openai:v0.7.3", "fits", "0.7.3"), (IMAGE, "refused", "0.19.0")],
)
def test_old_releases_took_a_value_for_chunked_prefill(image, verdict, version):
    answer = server(deployment("--enable-chunked-prefill=false --max-model-len=4096", image=image))
    assert (answer["verdict"], answer["result"]["engine_version"]) == (verdict, version)


def test_too_few_gpus_have_their_edit_even_where_nothing_can_be_sized():
    answer = server(deployment("-tp 4", gpus=2, card=None))

    assert [edit["summary"] for edit in answer["remedies"][0]["edits"]] == ["change the GPUs from 2 to 4"]
    assert "was checked" not in as_markdown(report(deployment("-tp 4", gpus=2, card=None)))


def test_the_tag_of_a_models_image_may_name_the_model():
    assert server(deployment(model="oci://registry.example/catalog:qwen3-8b"))["request"]["model"] == MODEL


def test_options_fill_in_only_what_the_file_leaves_open():
    options = {"gpu": "h100", "engine_version": "0.20.0", "models": "/m=Qwen/Qwen3-4B", "ignore": ["third"]}
    text = deployment() + deployment(name="open", model="/m", card=None, image="ours/llm:1") + deployment(name="third")

    requests = [each["request"] for each in report(text, **options)["servers"]]
    assert [(each["hardware"]["gpu"], each["engine_version"], each["model"]) for each in requests] == [
        ("L40S", "0.19.0", MODEL),
        ("H100-80GB", "0.20.0", "Qwen/Qwen3-4B"),
    ]
    with pytest.raises(InputError, match="No GPU named"):
        report(deployment(), gpu="Z900")


def test_what_had_to_be_assumed_is_a_warning():
    result = server(deployment("--swap-space=4 --served-model-name=qwen3-8b", model="/mnt/models", image="a/b:1"))[
        "result"
    ]
    assert {"version_assumed", "model_assumed"} <= {each["code"] for each in result["warnings"]}
    assert (result["verdict"], result["engine_version"] < "0.20") == ("fits", True)


def test_a_part_of_a_card_is_checked_as_that_part():
    text = deployment("--max-model-len=1000", card="NVIDIA-H100-80GB-HBM3")
    sliced = server(text.replace("nvidia.com/gpu:", "nvidia.com/mig-1g.10gb:"))
    limited = server(text.replace("nvidia.com/gpu: 1", "nvidia.com/gpu: 1\n            nvidia.com/gpumem: 30720"))

    assert (sliced["verdict"], sliced["card"]) == ("refused", "H100-80GB-MIG-1g.10gb")
    assert limited["result"]["memory"]["device_bytes"] == 30 << 30


def test_servers_on_one_card_are_checked_together_and_the_remedy_divides_it():
    text = "services:" + service("a") + service("b", model=MODEL) + service("c", devices='device_ids: ["1"]')
    a, b, c = report(text, gpu="L40S")["servers"]

    assert [each["verdict"] for each in (a, b, c)] == ["refused", "refused", "fits"]
    assert "shares a card with b" in a["summary"]
    assert report(remedied(text, a["remedies"][0]), gpu="L40S")["verdict"] == "fits"
    assert server(text, gpu="L4")["remedies"] == []
    assert server(text.replace(MODEL, "/m"), gpu="L40S")["verdict"] == "unknown"


@pytest.mark.parametrize("flags", ["--gpu-memory-utilization 0.3", "--swap-space 4"])
def test_a_remedy_on_a_shared_card_leaves_room_for_the_others(flags):
    text = "services:" + service("a", flags, model=MODEL) + service("b", "--gpu-memory-utilization 0.68")
    remedies = server(text, gpu="L40S")["remedies"]

    assert remedies
    for remedy in remedies:
        assert report(remedied(text, remedy), gpu="L40S")["verdict"] == "fits", remedy["summary"]


def test_replicas_on_a_time_sliced_card_may_meet():
    text = deployment(replicas=2, card="NVIDIA-L40S-SHARED")
    assert "may share a card with its other replicas" in server(text)["summary"]
    assert server(text)["verdict"] == "unknown"


def test_a_diff_says_what_changes_in_context_users_speed_and_cost():
    old = deployment("--max-model-len=8192")
    new = deployment("--max-model-len=16384 -tp 2", gpus=2, card="NVIDIA-H100-80GB-HBM3")
    changed = changes(new, old, prices="L40S=1;H100=2.5")

    assert changed["context"] == (8192, 16384)
    assert (changed["cards"], changed["price_per_hour"]) == (("1 × L40S", "2 × H100-80GB"), (1, 5))
    assert changed["users"][0] == server(old)["result"]["users"] < changed["users"][1]
    assert changed["tpot_ms"][0] > 2 * changed["tpot_ms"][1]
    assert changes(old, old) == {}


def test_servers_are_paired_by_name_and_then_by_model():
    old = deployment(name="old") + deployment(name="gone", model="Qwen/Qwen3-4B")
    answer = report(deployment(name="added", model="Qwen/Qwen3-14B") + deployment(name="new"), old)
    added, renamed = answer["servers"]

    assert (added["before"], renamed["before"]["verdict"]) == (None, "fits")
    assert [each["summary"] for each in renamed["changes"]] == ["name: old → new"]
    assert [each["name"] for each in answer["removed"]] == ["gone"]


def test_a_running_servers_budget_and_peak_carry_over():
    old = deployment("--max-model-len=8192", replicas=2)
    same = server(old, old, running=RUNNING)
    halved = server(deployment("--max-model-len=8192 --kv-cache-dtype=fp8", replicas=2), old, running=RUNNING)

    assert (same["result"]["basis"], same["result"]["num_blocks"]) == ("measured", 10_000)
    assert (same["peak"]["fits"], same["peak"]["usage"]) == (True, 0.8)
    assert halved["peak"]["usage"] == pytest.approx(0.4, abs=0.02)


@pytest.mark.parametrize(("flags", "replicas"), [("", 1), ("--gpu-memory-utilization=0.7", 2), ("--max-num-seqs=8", 2)])
def test_a_peak_that_no_longer_fits_has_remedies_that_hold_it(flags, replicas):
    old, new = (
        deployment("--max-model-len=8192", replicas=2),
        deployment(f"--max-model-len=8192 {flags}", replicas=replicas),
    )
    short = server(new, old, running=RUNNING)

    assert (short["verdict"], short["peak"]["fits"]) == ("fits", False)
    assert short["remedies"]
    for remedy in short["remedies"]:
        assert server(remedied(new, remedy), old, running=RUNNING)["peak"]["fits"], remedy["summary"]


def test_the_peak_of_many_pods_falls_on_fixed_replicas_and_is_shared_by_an_autoscaler():
    fixed, running = deployment("--max-model-len=8192", replicas=2), replace(RUNNING, replicas=6)
    scaler = "{kind: HorizontalPodAutoscaler, spec: {scaleTargetRef: {name: chat}, minReplicas: 2, maxReplicas: 9}}"
    usages = [server(text, text, running=running)["peak"]["usage"] for text in (fixed, f"{fixed}---\n{scaler}")]

    assert usages == [2.4, 0.8]


def test_a_measurement_is_not_carried_to_another_card_or_model():
    for new in (deployment(card="NVIDIA-H200"), deployment(model="Qwen/Qwen3-4B")):
        for running in (RUNNING, replace(RUNNING, hardware=None)):
            answer = server(new, running=running)
            assert (answer["result"]["basis"], answer["peak"]["fits"]) == ("estimated", True)
