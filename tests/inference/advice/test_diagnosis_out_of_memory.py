import json

import pytest

from kvdash_inference.commands.judging import rejections
from kvdash_inference.engines.registry import ENGINES
from kvdash_inference.manifests.pasted import read_command
from support.pastes import DAMAGE, diagnosed, report_of

WEIGHTS = "Model loading took 15.27 GiB memory\n"
CACHE = WEIGHTS + "Available KV cache memory: 3.2 GiB\nMaximum concurrency for 8,192 tokens per request: 2.84x\n"
SGLANG_WEIGHTS = (
    "Load weight begin. avail mem=21.69 GB\nLoad weight end. type=Q, avail mem=6.41 GB, mem usage=15.28 GB.\n"
)
SGLANG_PREFILL = (
    "KV Cache is allocated. dtype: torch.bfloat16, #tokens: 24094, K size: 1.65 GB, V size: 1.65 GB\n"
    "Capturing prefill shape (num_tokens=8192 avail_mem=2.33 GB)\n"
    "torch.AcceleratorError: CUDA error: out of memory\n"
)


def arguments(model="Qwen/Qwen3-8B", **settings):
    return (
        f"vLLM API server version 0.19.0\nnon-default args: { ({'model': model, 'max_model_len': 8192} | settings) }\n"
    )


def error(*functions, size="500.00 MiB", own_gib=21.9):
    frames = "".join(f'  File "/site/engine.py", line 12, in {name}\n    step()\n' for name in functions)
    return (
        f"Traceback (most recent call last):\n{frames}torch.OutOfMemoryError: CUDA out of memory. Tried to allocate "
        f"{size}. GPU 0 has a total capacity of 22.06 GiB of which 12.00 MiB is free. Including non-PyTorch memory, "
        f"this process has {own_gib} GiB memory in use.\n"
    )


def changed(diagnosis):
    return {name for remedy in diagnosis.remedies for name in remedy.changes}


STAGES = [
    (arguments() + error("load_model"), "loading"),
    (arguments() + "Starting to load model Qwen/Qwen3-8B...\n" + error(), "loading"),
    (arguments() + WEIGHTS + error(), "profiling"),
    (arguments() + error("_initialize_kv_caches", "determine_available_memory", "capture_model"), "profiling"),
    (arguments() + CACHE + error("initialize_from_config", "_allocate_kv_cache_tensors"), "cache"),
    (arguments() + CACHE + "Capturing CUDA graphs (PIECEWISE):  4%\n" + error(), "graphs"),
    (arguments() + CACHE + "Capturing CUDA graphs\nGraph capturing finished in 5 secs\n" + error(), "warm_up"),
    (arguments() + CACHE + "Application startup complete.\n" + error("execute_model"), "serving"),
    ("(EngineCore pid=7) " + error("run_busy_loop"), "serving"),
    (SGLANG_WEIGHTS + "Capture target decode CUDA graph end. elapsed=3 s\n" + SGLANG_PREFILL, "prefill_graphs"),
    (SGLANG_WEIGHTS + error("event_loop_overlap", "run_batch"), "serving"),
    (error(), None),
]


@pytest.mark.parametrize(("log", "stage"), STAGES, ids=[str(stage) for _, stage in STAGES])
def test_the_stage_is_told_by_the_traceback_or_the_lines_before_it(log, stage):
    for damage in (str, DAMAGE["flattened"], DAMAGE["wrapped narrowly"], DAMAGE["lost underscores"]):
        assert (report_of(damage(log)).cause, report_of(damage(log)).stage) == ("out_of_memory", stage)


@pytest.mark.parametrize("log", [arguments("Qwen/Qwen3-32B") + error("load_model"), error()], ids=["traced", "bare"])
def test_weights_that_do_not_load_get_no_remedy_of_the_cache(log):
    diagnosis = diagnosed(log, model="Qwen/Qwen3-32B")
    assert "while the weights were loaded" in diagnosis.summary
    assert changed(diagnosis) == {"tensor_parallel_size", "pipeline_parallel_size"}


def test_the_share_is_left_alone_until_the_cache_is_there():
    diagnosis = diagnosed(arguments(max_num_batched_tokens=16384) + WEIGHTS + error("profile_run"))
    assert diagnosis.remedies[0].changes == {"max_num_batched_tokens": 4096}
    assert "gpu_memory_utilization" not in changed(diagnosis)


def test_a_cache_that_is_sized_after_the_warm_up_is_not_shrunk_for_graphs():
    log = arguments().replace("0.19.0", "0.36.0") + CACHE + error("capture_model")
    assert changed(diagnosed(log.replace("Qwen/Qwen3-8B", "/ours"))) == {"max_num_seqs", "enforce_eager"}


def test_a_tower_that_runs_out_is_given_less_to_see():
    diagnosis = diagnosed(arguments("Qwen/Qwen3-VL-8B-Instruct") + error("profile_run", "embed_multimodal"))
    assert "vision tower" in diagnosis.summary
    assert any("""--limit-mm-per-prompt '{"image": 0, "video": 0}'""" in each.command for each in diagnosis.remedies)


def test_an_allocation_larger_than_the_card_gets_no_remedy_that_only_frees_memory():
    diagnosis = diagnosed(error(size="256.00 GiB").replace("CUDA", "HIP"), gpu="RX 7800 XT")
    assert "256.00 GiB" in diagnosis.summary
    assert any(each.command.startswith("TORCH_ROCM_AOTRITON") for each in diagnosis.remedies)
    assert not changed(diagnosis) & {"gpu_memory_utilization", "quantization", "tensor_parallel_size", "max_model_len"}


def test_another_process_is_stopped_first():
    assert "Stop the other process" in diagnosed(arguments() + error("load_model", own_gib=9)).remedies[0].summary


def test_a_failure_that_no_check_foresees_has_no_checked_remedy():
    remedies = diagnosed(arguments() + CACHE + "Application startup complete.\n" + error(), gpu="L4").remedies
    assert [each.basis for each in remedies] == ["log", "unchecked", "unchecked"]


def test_a_step_from_a_value_that_the_log_does_not_show_says_so():
    first = diagnosed(CACHE + error("capture_model")).remedies[0]
    assert first.basis == "unchecked"
    assert "does not show your own value" in first.summary


def test_a_check_of_a_smaller_share_counts_the_smaller_cache():
    command = "python -m sglang.launch_server --model-path Qwen/Qwen3-8B --mem-fraction-static 0.85 "
    remedies = diagnosed(f"{command} --chunked-prefill-size 8192\n{SGLANG_WEIGHTS}{SGLANG_PREFILL}", gpu="L4").remedies
    assert (remedies[0].changes, remedies[0].basis) == ({"max_num_batched_tokens": 4096}, "measured")
    assert remedies[1].changes == {"mem_fraction_static": 0.8}
    assert "a request of 16," in remedies[1].gain


@pytest.mark.parametrize("weights", ["", SGLANG_WEIGHTS])
@pytest.mark.parametrize("size", ["20.00 MiB", "1.50 GiB", "5.00 GiB"])
@pytest.mark.parametrize("listed", ["", "server_args={'model_path': '/ours', 'mem_fraction_static': 0.85}\n"])
def test_sglangs_share_never_falls_to_what_the_weights_take(listed, weights, size):
    log = listed + weights + SGLANG_PREFILL.replace("error: out of memory", f"out of memory. Tried to allocate {size}")
    remedies = diagnosed(log).remedies
    assert "--chunked-prefill-size 4096" in remedies[0].command
    assert all(each.changes.get("mem_fraction_static", 1) > 0.75 for each in remedies)


@pytest.mark.parametrize("value", [1, 16, 256, 512, 2048, 32768])
@pytest.mark.parametrize(("log", "stage"), STAGES[:8], ids=[stage for _, stage in STAGES[:8]])
def test_no_remedy_raises_what_it_should_lower(log, stage, value):
    given = {"max_num_seqs": min(value, 256), "max_num_batched_tokens": value, "gpu_memory_utilization": 0.5}
    for remedy in diagnosed(log.replace(arguments(), arguments("/ours", **given))).remedies:
        assert all(remedy.changes[name] < given[name] for name in given.keys() & remedy.changes.keys())


@pytest.mark.parametrize(
    ("listing", "version"),
    [
        ("ServerArgs(model_path='deepseek-ai/DeepSeek-V3', %s)", "0.5.18"),
        ("{'model_path': 'deepseek-ai/DeepSeek-V3', %s}", "1.0.1"),
    ],
)
def test_sglangs_remedies_parse_in_its_version_with_the_chunk_of_all_ranks(listing, version):
    listed = "tp_size=8, dp_size=8, enable_dp_attention=True, chunked_prefill_size=1024, mem_fraction_static=0.88"
    log = f"server_args={listing % listed}\n" + error("init_cuda_graphs").replace("22.06", "139.72").replace(
        "21.9", "139"
    )
    remedies = diagnosed(log).remedies
    assert len(remedies) == 3
    for remedy in remedies:
        command = read_command(remedy.command, version)
        assert not list(rejections(ENGINES["sglang"].syntax(version), command.settings, command.flags))
        assert command.settings["max_num_batched_tokens"] == 8192
        assert command.settings["attention_data_parallel_size"] == 8
        assert remedy.request["engine_version"] == version


def test_public_reports_end_as_they_were_reported(shared_data):
    rows = map(json.loads, (shared_data / "cases" / "cases.jsonl").read_text().splitlines())
    for row in (row for row in rows if "log" in row):
        log = diagnosed(f"{row.get('command', '')}\n{row['log']}").log
        assert log.outcome in (row["reported"]["outcome"], "unknown"), row["id"]
        assert (log.engine, log.earlier_runs, log.is_followed_by_start) == (row["engine"], 0, False) or not log.engine


def test_the_stage_is_told_by_frames_that_follow_the_error_too():
    message = "CUDA out of memory. Tried to allocate 9.00 GiB"
    frames = 'Traceback (most recent call last):\n  File "/site/vllm/engine.py", line 9, in run_engine_loop\n'
    assert report_of(f"OutOfMemoryError('{message}')\n{frames}").stage == "serving"
    assert report_of(f"vllm: while processing method determine_num_available_blocks: {message}").stage == "profiling"


def test_a_model_in_float32_is_first_halved():
    remedy = diagnosed(arguments("/models/mine", dtype="float32") + error()).remedies[0]
    assert "--dtype" not in remedy.command


def test_a_checkpoint_whose_name_says_that_it_is_quantised_is_not_quantised_again():
    assert "quantization" in changed(diagnosed(arguments("/models/mine") + error("load_model")))
    assert "quantization" not in changed(diagnosed(arguments("/models/mine-AWQ") + error("load_model")))


@pytest.mark.parametrize(
    "message",
    [
        "Triton Error [CUDA]: out of memory",
        "CUDA driver error: out of memory",
        "XPU out of memory. Tried to allocate 2 GiB",
    ],
)
def test_each_library_has_its_own_words_for_it(message):
    report = report_of(f'INFO: "POST /v1/completions HTTP/1.1" 200 OK\nRuntimeError: {message}')
    assert (report.cause, report.stage) == ("out_of_memory", "serving")


def test_a_trial_step_that_left_no_cache_is_made_smaller_unless_the_weights_took_it_all():
    log = arguments("/models/mine") + WEIGHTS + "ValueError: No available memory for the cache blocks."
    assert "max_num_seqs" in changed(diagnosed(log, gpu="L4"))
    assert "max_num_seqs" not in changed(diagnosed(log.replace("15.27", "21.5"), gpu="L4"))


def test_memory_held_by_graphs_shows_that_the_cache_was_there():
    pools = "Of that, 24.00 MiB allocated in private pools (e.g., CUDA Graphs)."
    names = changed(diagnosed(arguments("/models/mine") + error() + pools))
    assert "gpu_memory_utilization" in names
    assert "quantization" not in names
