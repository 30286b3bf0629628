"""Where in vLLM an allocation can fail, and the changes of its own flags that answer a failure."""

from collections.abc import Iterator

from kvdash_inference.commands.flags import FlagChange
from kvdash_inference.engines.vllm.versions import find_release
from kvdash_inference.logs.lines import Stage
from kvdash_inference.logs.startup_log import StartupLog

FUNCTIONS: dict[Stage, str] = {
    "loading": "load_model initialize_model create_weights process_weights_after_loading",
    "profiling": "determine_available_memory determine_num_available_blocks profile_run profile_cudagraph_memory",
    "graphs": "capture_model capture_cudagraphs",
    "warm_up": "compile_or_warm_up_model warm_up_model warmup_kernels",
    "cache": "allocate_kv_cache initialize_kv_cache_tensors init_cache_engine",
    "serving": "run_busy_loop process_engine_step step_with_batch_queue engine_step step_async run_engine_loop",
}
TOWER_FUNCTIONS = (
    "execute_mm_encoder embed_multimodal get_multimodal_embeddings process_image_input process_video_input"
)

_FIRST_WITH_JSON_LIMITS = (0, 8, 5)


def tower_changes(log: StartupLog) -> Iterator[FlagChange]:
    """`--limit-mm-per-prompt` is in more versions than `--language-model-only`."""
    given, name = {flag.root for flag in log.flags}, "limit_mm_per_prompt"
    takes_json = find_release(log.version).number >= _FIRST_WITH_JSON_LIMITS
    limits = '{"image": %d, "video": 0}' if takes_json else "image=%d,video=0"
    if name not in given:
        yield FlagChange("Take one image a request, and no video", "A request with more is refused.", name, limits % 1)
    if "mm_processor_kwargs" not in given:
        cost = "Fine detail is lost. Qwen's processors take this key; others have their own."
        yield FlagChange("Scale images down to a megapixel", cost, "mm_processor_kwargs", '{"max_pixels": 1003520}')
    yield FlagChange("Serve text only", "The server takes no images or video.", name, limits % 0)


def own_changes(log: StartupLog) -> Iterator[FlagChange]:
    if "swap_too_large" in log.tags:
        yield FlagChange("Set aside no RAM for swapping", "Preempted requests are computed again.", "swap_space", "0")
    if "slow_start" in log.tags:
        cost = "A start that hangs is noticed later."
        yield FlagChange("Wait up to two hours for the engine", cost, "VLLM_ENGINE_READY_TIMEOUT_S", "7200")
