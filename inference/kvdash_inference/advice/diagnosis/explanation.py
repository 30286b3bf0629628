"""One paragraph on how a start ended, with the log's figures."""

from collections.abc import Callable

from kvdash_inference.advice.diagnosis import other_failures, out_of_memory
from kvdash_inference.engines.logs import engine_of, format_of
from kvdash_inference.logs.startup_log import StartupLog


def explain(log: StartupLog) -> str:
    if log.cause:
        has_served = "http_ready" in log.tags or log.stage == "serving"
        after_start = "The server started, and failed later. " * has_served
        return after_start + _BY_CAUSE[log.cause](log)
    if log.outcome == "started":
        server = engine_of(log).title if log.engine else "The server"
        adapter = f"It refused an adapter. {_lora_rank(log)}" if "lora_rank" in log.figures else ""
        return " ".join(filter(None, (f"{server} started.", _pool(log), adapter)))
    return f"The log ends before the server is ready, and shows no failure. {_pool(log)}".strip()


def _pool(log: StartupLog) -> str:
    figures, length = log.figures, log.settings.get("max_model_len")
    if "requests_refused" in log.tags:
        return (
            f"It refused a request of {figures['input_tokens']:,} tokens: "
            f"its cache and its length allow {figures['longest_model_len']:,}."
        )
    if "max_concurrency" in figures and isinstance(length, int):
        requests = f"{figures['max_concurrency']:,.2f} requests of {length:,} tokens"
        return f"Its cache holds {requests} at once."
    return f"Its cache holds {figures['kv_tokens']:,} tokens." if "kv_tokens" in figures else ""


def _too_small(log: StartupLog) -> str:
    figures, length = log.figures, log.settings.get("max_model_len")
    if "pool_exhausted" in log.tags:
        return (
            "The scheduler ran more requests than the KV cache had room for. The GPU "
            "itself did not run out of memory, so a smaller cache would make it worse."
        )
    if "state_blocks" in figures:
        blocks = figures["state_blocks"]
        cause = "Each running request needs a block of recurrent state"
        return f"{cause}, and max_num_seqs is over the {blocks:,} held."
    size = f"{length:,} tokens" if isinstance(length, int) else "the full length"
    request = f"one request of {size}"
    parts = [f"The KV cache cannot hold {request}."]
    is_bound = format_of(log).has_upper_bound(log)
    if "kv_needed_gib" in figures and "kv_available_gib" in figures:
        needed_gib, available_gib = figures["kv_needed_gib"], figures["kv_available_gib"]
        left = f"{'less than ' * is_bound}{available_gib:.2f} GiB"
        parts.append(f"That needs {needed_gib:.2f} GiB a GPU, and {left} are left for it.")
    if tokens := figures.get("longest_model_len") or figures.get("kv_tokens"):
        parts.append(f"{'Fewer than' if is_bound else 'At most'} {tokens:,} tokens fit.")
    return " ".join(parts)


def _no_memory(log: StartupLog) -> str:
    figures = log.figures
    weights = f" ({figures['weights_gib']:.2f} GiB a GPU)" if "weights_gib" in figures else ""
    over_gib = -figures.get("kv_available_gib", 0)
    over = f", and {over_gib:.2f} GiB more" if over_gib > 0 else ""
    cause = f"The weights{weights} and the working memory take the whole budget{over}."
    return f"{cause} No length fits until that changes."


def _in_use(log: StartupLog) -> str:
    free_gib, total_gib = log.figures.get("gpu_free_gib"), log.figures.get("gpu_total_gib")
    if free_gib is None or total_gib is None:
        return "Another process holds, or was changing, memory on the GPU."
    fraction = log.settings.get("gpu_memory_utilization")
    free = f"{free_gib:.2f} of its {total_gib:.2f} GiB are free"
    if fraction:
        free += f", and gpu_memory_utilization {fraction} asks for {fraction * total_gib:.2f}"
    return f"Something else holds memory on the GPU: {free}."


def _over_limit(log: StartupLog) -> str:
    length, limit = log.settings.get("max_model_len"), log.figures.get("model_limit_tokens")
    asked = f", {length:,} tokens," if isinstance(length, int) else ""
    of_limit = f" of {limit:,}" if limit else ""
    return f"The length{asked} is over the model's own limit{of_limit}. Memory is not the cause."


def _parallel(log: StartupLog) -> str:
    tp = log.settings.get("tensor_parallel_size")
    if "too_few_devices" in log.tags:
        seen = f" It sees {log.figures['visible_gpus']}." if "visible_gpus" in log.figures else ""
        return f"The parallel sizes need more GPUs than the process sees.{seen}"
    if "groups_cut" in log.tags:
        return "Tensor parallelism cuts through the groups of weights that the checkpoint was quantised in."
    undivided = log.figures.get("undivided")
    reason = f": one of its dimensions, {undivided:,}, does not divide" if undivided else ""
    ways = f"{tp} ways" if tp and tp > 1 else "as asked"
    return f"The model cannot be split evenly {ways}{reason}."


def _not_loaded(log: StartupLog) -> str:
    reasons = {
        "access_denied": "The Hub refused access to the model: it is gated or private, and the token may not read it.",
        "hub_unreachable": "The model is not in the local cache, and the Hub could not be reached.",
        "needs_remote_code": "The model brings its own code, which the engine was not allowed to run.",
        "weights_differ": "The checkpoint's tensors are not those that the engine expects of this model.",
        "architecture_unknown": "This version of the engine does not know the model's architecture.",
    }
    return next(
        (reason for tag, reason in reasons.items() if tag in log.tags),
        "The model's files were not found, or are broken.",
    )


def _quantization(log: StartupLog) -> str:
    asked = f"quantization {log.settings['quantization']}" if "quantization" in log.settings else "a quantization"
    if "not_quantised" in log.tags:
        way_out = "That setting does not make such weights: name a checkpoint that has them, or leave it out."
        return f"The command asks for {asked}, and this checkpoint is not quantised so. {way_out}"
    if "quantised_otherwise" in log.tags:
        return f"The command asks for {asked}, and this checkpoint was quantised by another method."
    return "This version of the engine does not know the quantisation that the command or the checkpoint names."


def _lora_rank(log: StartupLog) -> str:
    over = f"An adapter has rank {log.figures.get('lora_rank', 0)}, which is over max_lora_rank"
    if "lora_modules_may_differ" in log.tags:
        return f"{over}, unless it changes modules that the server was not set up for."
    return f"{over}."


def _killed(log: StartupLog) -> str:
    when = " while it loaded the weights" if log.stage == "loading" else ""
    return (
        f"The process was killed from outside{when}. That is most often the kernel's OOM killer, when "
        "the host or the container is out of RAM. A failed liveness probe or a stop that "
        "timed out ends the same way: dmesg, or the container's status, tells which it was."
    )


_BY_CAUSE: dict[str, Callable[[StartupLog], str]] = {
    "kv_cache_too_small": _too_small,
    "no_memory_for_cache": _no_memory,
    "device_memory_in_use": _in_use,
    "out_of_memory": out_of_memory.explain,
    "length_over_model_limit": _over_limit,
    "parallel_size_invalid": _parallel,
    "no_visible_device": lambda _: "The process that builds the engine sees no usable GPU. Memory is not the cause.",
    "model_not_loaded": _not_loaded,
    "quantization_mismatch": _quantization,
    "lora_rank_too_large": _lora_rank,
    "host_out_of_memory": lambda _: "The host, or the container, ran out of RAM. GPU memory is not the cause.",
    "killed": _killed,
    "other": other_failures.explain,
}
