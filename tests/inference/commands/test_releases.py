"""Each version's flags, as its own parser has them."""

import pytest

from kvdash_inference.advice.check import check
from kvdash_inference.advice.command_lines import serve_command
from kvdash_inference.advice.lookup import Lookup
from kvdash_inference.advice.measurement import Measurement
from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.advice.search.demand import Demand
from kvdash_inference.advice.search.grid import ModelGrid
from kvdash_inference.advice.search.plan import search
from kvdash_inference.commands.effects import UNCLASSED
from kvdash_inference.commands.release_table import Fact, ReleaseTable
from kvdash_inference.engines.registry import ENGINES
from kvdash_inference.hardware.catalogue import find_gpu

WITH_TABLES = [engine for engine in ENGINES.values() if engine.syntax(None).release]
YARN = '{"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32768}'


def pasted(flags, version="0.33.0", model="qwen3-8b", gpu="H100-80GB", **fields):
    command = f"vllm serve {model} --max-model-len 8192 {flags}"
    return CheckRequest.from_json({"command": command, "engine_version": version, "hardware": {"gpu": gpu}, **fields})


@pytest.mark.parametrize("engine", WITH_TABLES, ids=lambda engine: engine.name)
def test_every_flag_and_variable_of_every_release_has_a_class(engine):
    for version in engine.syntax(None).release.table.versions:
        syntax = engine.syntax(version)
        names = [*syntax.flag_names, *syntax.release.table.of_kind("variable")]
        options = {name: syntax.option(syntax.release.usual_name(name)) for name in names}

        assert len(options) > 100
        assert [name for name, option in options.items() if option.effect is UNCLASSED] == []


def test_a_table_holds_what_it_was_made_of_and_a_release_adds_only_its_changes():
    old, kept, new = (Fact("flag", name, f"switch --{name}") for name in ("old", "kept", "new"))
    facts = {"0.9.0": {old, kept}, "0.10.0": {kept}, "0.11.0": {old, kept}}
    before, after = ReleaseTable.text_of(facts), ReleaseTable.text_of(facts | {"0.12.0": {old, kept, new}})

    assert {version: ReleaseTable(after).facts(version) for version in facts} == facts
    assert set(after.splitlines()[1:]) - set(before.splitlines()) == {"flag\tnew\tswitch --new\t0.12.0\t-"}


@pytest.mark.parametrize(
    ("flags", "version", "reason"),
    [
        ("--swap-space 16", "0.33.0", "has no --swap-space. It was removed in 0.18.0."),
        ("--swap-space 16", None, "If you run an older version, name it."),
        ("--swap-space 16", "0.99.0", "It was removed in 0.18.0."),
        (f"--rope-scaling '{YARN}'", "0.33.0", "Use --hf-overrides"),
        ("--disable-log-requests", "0.26.0", "Use --no-enable-log-requests."),
        ("--device-memory-utilization 0.9", "0.19.0", "Use --gpu-memory-utilization."),
        ("--spec-tokens 3 --spec-method ngram", "0.19.0", "It came in"),
        ("--quantization bitsandbytes", "0.33.0", "does not take bitsandbytes. It was removed in"),
        ("--quantization int8", "0.33.0", "does not take int8"),
        ("--quantization awq", "0.33.0", "this checkpoint is not quantised"),
        ("--quantization teleport", "0.33.0", "does not take teleport"),
        ("--compilation-config 3", "0.33.0", "takes a JSON object"),
        ("--max-model-lenn 1", "0.33.0", "Did you mean --max-model-len?"),
        ("--tp 1", "0.33.0", "Did you mean -tp?"),
        ("--dtype bf16", "0.33.0", "not bf16"),
        ("--gpu-memory-utilization 90%", "0.33.0", "takes a number, not 90%"),
        ("--enforce-eager true", "0.33.0", "takes no value"),
        ("--port", "0.33.0", "needs a value"),
        ("--uvicorn-log-level loud", "0.33.0", "not loud"),
        ("--limit-mm-per-prompt image=4", "0.33.0", "takes JSON"),
        ("-cc.level 3", "0.33.0", "has no key level"),
        ("--max-model-len auto", "0.13.0", "It came in 0.14.0."),
    ],
)
def test_what_a_version_rejects_is_refused_with_the_reason(flags, version, reason):
    request = pasted(flags, version)
    result = check(request)

    assert (result.verdict, result.warnings[0].code) == ("refused", "flag_rejected")
    assert reason in result.warnings[0].message
    assert result.summary.startswith("Refused: vLLM")
    assert check(CheckRequest.from_json(request.to_json())) == result


@pytest.mark.parametrize(
    ("flags", "version"),
    [
        ("--swap-space 16", "0.17.1"),
        ("-O3", "0.11.0"),
        ("--disable-log-requests", "0.33.0"),
        ("--quantization bitsandbytes", "0.19.0"),
        ("--served-model 7 --max_num_seqs=8 --port $PORT", "0.33.0"),
        ("--attention-backend flashinfer --moe-backend Triton", "0.33.0"),
        ("--max-num-partial-prefills 1", "0.26.1rc1.dev608"),
    ],
)
def test_what_a_version_takes_fits(flags, version):
    assert check(pasted(flags, version)).verdict == "fits"


def test_false_in_a_config_file_is_no_flag_where_a_switch_has_no_opposite():
    asked = {"command": "model: qwen3-8b\nheadless: false", "hardware": {"gpu": "H100-80GB"}}
    assert check(CheckRequest.from_json(asked)).verdict == "fits"


def test_a_setting_beside_the_command_replaces_its_bad_value():
    assert check(pasted("--dtype bf16", settings={"dtype": "auto"})).verdict == "fits"


@pytest.mark.parametrize(
    ("flags", "model", "summary", "rest"),
    [
        ("--swap-space 16 --port 1", "qwen3-8b", "Leave out --swap-space.", " --port 1"),
        ("--dtype bf16", "qwen3-8b", "Write --dtype bf16 as --dtype bfloat16.", " --dtype bfloat16"),
        ("--quantization gptq", "qwen3-8b-awq", "Leave out quantization.", ""),
    ],
)
def test_a_remedy_mends_the_command(flags, model, summary, rest):
    [remedy] = check(pasted(flags, model=model)).remedies

    assert remedy.summary == summary
    assert serve_command(CheckRequest.from_json(remedy.request)).endswith(f"--max-model-len 8192{rest}")


@pytest.mark.parametrize("flags", [f"--rope-scaling '{YARN}'", "--max-model-lenn 1"])
def test_no_remedy_drops_a_flag_that_the_server_needs(flags):
    assert check(pasted(flags, "0.26.0")).remedies == ()


def test_a_remedy_gives_a_flag_its_new_name():
    [remedy] = check(pasted("--disable-prefix-caching", "0.26.0")).remedies

    assert remedy.summary == "Write --disable-prefix-caching as --no-enable-prefix-caching."
    assert remedy.request["settings"]["enable_prefix_caching"] is False


@pytest.mark.parametrize(
    ("flags", "verdict", "levels"),
    [
        ("--model-impl transformers", "unknown", ["unknown"]),
        ("--hf-overrides.num_hidden_layers 80", "unknown", ["unknown"]),
        ("--quantization mxfp8", "unknown", ["unknown"]),
        ("--model-impl vllm --runner generate", "fits", []),
        ("--quantization fp8_per_block", "fits", []),
        ("--linear-backend torch", "fits", ["note"]),
        ("--mamba-block-size 64 --moe-backend triton", "fits", []),
        ("--hf-overrides.rope_parameters.rope_theta 10000", "fits", []),
    ],
)
def test_a_flag_that_is_not_counted_voids_only_what_it_could_change(flags, verdict, levels):
    result = check(pasted(flags))

    assert result.verdict == verdict
    assert [each.level for each in result.warnings if each.code == "flag_not_modelled"] == levels


def test_other_kernels_may_pad_the_experts_that_a_split_leaves_off_their_tiles():
    def padding(flags):
        result = check(pasted(f"--moe-backend triton {flags}", model="gpt-oss-120b", gpu="H200"))
        [uncounted] = result.uncounted
        return (uncounted.takes_bytes - uncounted.frees_bytes) / result.weights_bytes

    assert padding("-tp 8") == pytest.approx(0.03 + 512 / 360 * 3072 / 2880 - 1)
    assert padding("-tp 8 -ep") == pytest.approx(0.03 + (3072 / 2880) ** 2 - 1)


def test_yarn_raises_the_limit_only_in_the_versions_that_scale_by_it():
    flags = f"""--hf-overrides '{{"rope_parameters": {YARN}}}' --max-model-len 131072"""

    assert check(pasted(flags, "0.29.0")).verdict == "fits"
    assert check(pasted(flags, "0.30.0")).warns_of("yarn_keeps_limit")


@pytest.mark.parametrize("image", ["vllm/vllm-openai:latest", "vllm/vllm-openai", "vllm/vllm-openai:nightly"])
def test_latest_says_which_version_it_is_taken_for(image):
    result = check(CheckRequest.from_json({"command": f"docker run {image} qwen3-8b", "hardware": {"gpu": "H200"}}))
    assert (result.verdict, result.warns_of("version_assumed")) == ("fits", True)


def test_a_flag_that_no_release_has_is_unknown_where_the_version_is_not_exact():
    assert check(pasted("--enable-teleport", "latest")).warnings[0].code == "flag_unknown"


def test_a_newer_version_is_unknown_in_checks_searches_and_the_grid():
    result = check(pasted("", "0.99.0"))
    demand = {"model": "qwen3-8b", "context": 8192, "users": 1, "engine": "vllm", "engine_version": "0.99.0"}
    plan = search(Demand.from_json(demand), Lookup())
    [row] = ModelGrid(["qwen3-8b"], [find_gpu("H200")], 8192, engine="vllm", engine_version="0.99.0").rows(Lookup())

    assert (result.verdict, result.warnings[0].code) == ("unknown", "version_not_known")
    assert (plan.setups, plan.is_unknown, "0.99.0" in plan.why_empty) == ([], True, True)
    assert (row.cells[0].verdict, row.cells[0].users) == ("unknown", 0)
    assert (
        check(pasted("", "0.99.0", model="qwen3-32b", gpu="L4", settings={"max_model_len": 10**6})).verdict == "refused"
    )


@pytest.mark.parametrize(
    ("model", "version", "verdict", "remedied_in"),
    [
        ("ai21labs/AI21-Jamba-1.5-Mini", "0.35.0", "refused", "0.34.0"),
        ("qwen3.5-27b", "0.15.0", "refused", "0.36.0"),
        ("gpt-oss-20b", "0.10.0", "unknown", None),
    ],
)
def test_a_model_passes_only_in_the_versions_that_have_code_for_it(model, version, verdict, remedied_in):
    result = check(pasted("-tp 2 --max-num-seqs 16", version, model, "H200"))

    assert result.verdict == verdict
    assert [each.request["engine_version"] for each in result.remedies] == [remedied_in] * bool(remedied_in)


def test_a_server_that_runs_is_believed_over_the_number_of_its_build():
    request = pasted("--max-num-seqs 16", "0.15.1.dev830", "qwen3.5-27b", "H200")

    assert check(request).verdict == "refused"
    assert check(request, measured=Measurement(40 * 2**30)).verdict == "fits"


def test_a_build_without_tags_is_not_taken_for_the_first_release():
    result = check(pasted("--max-num-seqs 16 --async-scheduling", "0.1.dev16220", "qwen3.5-27b", "H200"))

    assert (result.verdict, result.engine_version) == ("fits", "0.36.0")
    assert result.warns_of("version_assumed")


@pytest.mark.parametrize(
    ("model", "flags", "version", "lacked"),
    [
        ("gpt2", "--enable-lora", None, "LoRA"),
        ("gpt2", "--enable-lora", "0.19.0", "LoRA"),
        ("kimi-k3", "-tp 8 --enable-lora", None, "LoRA"),
        ("gemma-4-26b-a4b", "--enable-lora", "0.19.0", "LoRA"),
        ("gemma-4-26b-a4b", "--enable-lora", None, None),
        ("deepseek-v4-flash", "-tp 4 -pp 2", "0.20.0", "pipeline parallelism"),
        ("deepseek-v4-flash", "-tp 4 -pp 2", None, None),
    ],
)
def test_a_feature_is_refused_in_the_versions_whose_code_for_the_model_lacks_it(model, flags, version, lacked):
    result = check(pasted(flags, version, model, "H200"))

    assert result.verdict == ("refused" if lacked else "fits")
    assert not lacked or result.summary.endswith(f"with {lacked}.")
