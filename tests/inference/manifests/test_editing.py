import pytest
import yaml

from kvdash_inference.manifests.edits import applied
from kvdash_inference.manifests.rewriting import Revision
from kvdash_inference.manifests.verifying import verified_patches
from support.manifests import IMAGE, deployment, manifest, with_container, with_script
from support.project import ROOT

EVERY_FORMAT = (ROOT / "tests/inference/manifests/formats.yaml").read_text()


def edited(text, revision):
    read = manifest(text)
    [patch] = verified_patches(read, [{read.servers[0].name: revision}])
    return patch and applied(read.sources[0], patch.edits).text


@pytest.mark.parametrize(
    "revision",
    [
        Revision({"max_model_len": 4096}),
        Revision({"max_model_len": None}),
        Revision({"kv_cache_dtype": "fp8", "max_num_seqs": 16, "enforce_eager": True}),
        Revision({"tensor_parallel_size": 4}, gpus=4),
    ],
)
def test_every_format_can_be_edited(revision):
    read = manifest(EVERY_FORMAT)
    patches = verified_patches(read, [{each.name: revision} for each in read.servers])

    assert [each.name for each, patch in zip(read.servers, patches, strict=True) if not patch] == []
    text = applied(read.sources[0], {edit for patch in patches for edit in patch.edits}).text
    assert len(list(yaml.safe_load_all(text))) == EVERY_FORMAT.count("---\n") + 1
    for server in manifest(text).servers:
        assert {name: server.settings.get(name) for name in revision.settings} == revision.settings
        assert server.gpus == (revision.gpus or 2)


def test_an_edit_keeps_the_layout():
    script = with_script("vllm serve m \\\n  --max-model-len 8192 \\\n  --disable-log-requests")
    shorter = edited(script, Revision({"max_model_len": None, "dtype": "float16"}))

    assert shorter == script.replace("--max-model-len 8192", "--dtype=float16")
    assert edited(deployment("--enforce-eager"), Revision({"enforce_eager": None})) == deployment()
    assert edited(deployment(), Revision(gpu="H200")) == deployment(card="NVIDIA-H200")
    assert edited(deployment(), Revision(engine_version="0.36.0")) == deployment(image="vllm/vllm-openai:v0.36.0")


def test_the_first_key_of_a_charts_config_keeps_prefix_caching_on():
    text = "servingEngineSpec:\n  modelSpec:\n  - name: a\n    modelURL: m\n"
    config = "    vllmConfig:\n      enablePrefixCaching: true\n      maxModelLen: 100\n"
    assert edited(text, Revision({"max_model_len": 100, "enable_prefix_caching": True})) == text + config
    assert edited(text, Revision({"max_model_len": 100})) == text + config


def test_an_edit_of_a_shared_value_names_the_other_servers():
    container = f"image: {IMAGE}\nargs: [m, --max-model-len=$(N)]\nenvFrom: [{{configMapRef: {{name: c}}}}]"
    read = manifest(with_container(container) * 3 + "kind: ConfigMap\nmetadata: {name: c}\ndata: {N: '100'}")
    remedies = [{"chat": Revision({"max_model_len": 50})}, {"chat (2)": Revision({"max_model_len": 60})}]

    patches = verified_patches(read, remedies)
    assert [(each.edits[0].new, each.also_changes) for each in patches] == [
        ("50", ("chat (2)", "chat (3)")),
        ("60", ("chat", "chat (3)")),
    ]


def test_an_edit_that_would_not_work_or_would_show_a_secret_is_not_made():
    one_visible = with_script("CUDA_VISIBLE_DEVICES=0 vllm serve m", "resources: {limits: {nvidia.com/gpu: 1}}")

    assert edited(one_visible, Revision({"tensor_parallel_size": 2}, gpus=2)) is None
    assert edited(deployment(), Revision({"tensor_parallel_size": 16}, gpus=16)) is None
    assert edited(deployment("--api-key zk3"), Revision(flags="")) is None
