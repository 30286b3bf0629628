"""What to do about each cause, going by the log alone."""

from collections.abc import Callable, Iterable, Iterator
from math import floor

from kvdash_inference.advice.diagnosis import memory, other_failures, other_remedies, out_of_memory
from kvdash_inference.advice.diagnosis.fraction import smaller_share
from kvdash_inference.advice.diagnosis.result import Basis, Proposal
from kvdash_inference.advice.remedies import edits
from kvdash_inference.capacity.parallel import Parallelism, tensor_parallel_obstacle
from kvdash_inference.capacity.shape import ModelShape
from kvdash_inference.commands.flags import FlagChange
from kvdash_inference.engines.logs import format_of
from kvdash_inference.logs.startup_log import StartupLog

# Beside its budget an engine needs room for CUDA graphs, and the other process may grow.
_LEFT_FREE_GIB, _LEFT_FREE_SHARE = 1.0, 0.05
# vLLM takes no rank between these.
_LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)


def propose(log: StartupLog, shape: ModelShape | None) -> list[Proposal]:
    if log.cause == "parallel_size_invalid":
        return list(_parallel_sizes(log, shape))
    if log.cause == "length_over_model_limit":
        return [_model_limit(log, shape)]
    if log.cause == "out_of_memory":
        return list(out_of_memory.propose(log, shape))
    if log.lacks_cache:
        return [*memory.for_more_cache(log, shape), *out_of_memory.less_working_memory(log)]
    if "lora_rank" in log.figures and not log.cause:  # a running server refused an adapter
        return list(_lora_rank(log))
    if log.cause is None:
        return []
    own = map(Proposal.of_flag, format_of(log).own_changes(log))
    return [*own, *_BY_CAUSE[log.cause](log)]


def _pool_exhausted(log: StartupLog) -> Iterator[Proposal]:
    yield from out_of_memory.smaller_step(log)
    yield from out_of_memory.fewer_sequences(log)
    yield other_remedies.upgrade(log, "its scheduler should have made these requests wait")


def _device_in_use(log: StartupLog) -> Iterator[Proposal]:
    free_gib, total_gib = log.figures.get("gpu_free_gib", 0), log.figures.get("gpu_total_gib", 0)
    usable_gib = free_gib - min(_LEFT_FREE_GIB, _LEFT_FREE_SHARE * total_gib)
    fraction = floor(100 * usable_gib / total_gib) / 100 if total_gib else 0
    if fraction > 0.05:
        yield Proposal(
            f"Share the card: lower gpu_memory_utilization to {min(fraction, 1)}.",
            {"gpu_memory_utilization": min(fraction, 1)},
            "A smaller cache, which must still hold one request beside the weights.",
            "log",
            f"It asks for {fraction * total_gib:.2f} GiB of the {free_gib:.2f} GiB that are free.",
        )
    # Under WSL it is Windows that holds the memory, and no process can be stopped for it.
    if "wsl" not in log.tags or fraction <= 0.05:
        yield out_of_memory.STOP_OTHER_PROCESS


def _model_limit(log: StartupLog, shape: ModelShape | None) -> Proposal:
    limit = log.figures.get("model_limit_tokens") or (shape and shape.max_model_len)
    if not limit:
        summary = "Leave out max_model_len, so that the model's own limit is used."
        return Proposal(summary, {"max_model_len": None})
    return Proposal.of(edits.lower_length(int(limit), "the model's limit"), "log")


def _parallel_sizes(log: StartupLog, shape: ModelShape | None) -> Iterator[Proposal]:
    parallelism = Parallelism.from_settings(log.settings)
    asked, devices = parallelism.tensor, parallelism.tensor * parallelism.pipeline
    if "too_few_devices" in log.tags:
        yield _all_devices("Let the process see every GPU (a container needs --gpus all).")
        devices = asked = (
            min(int(log.figures.get("visible_gpus", parallelism.ranks // 2)) // parallelism.data, devices) or 1
        )
        sizes = range(asked, 0, -1)
    else:
        sizes = range(max(asked - 1, 1), 0, -1) if asked > 1 else range(min(devices, 8), 0, -1)
    tp = next(size for size in sizes if _divides(size, log, shape))
    cost = f"The weights and the cache have {tp} of the {devices} devices." if tp < devices else ""
    changes = {"tensor_parallel_size": tp, "pipeline_parallel_size": None}
    basis: Basis = "log" if _has_divisor(log) else "unchecked"
    yield Proposal(f"Set tensor_parallel_size to {tp}.", changes, cost, basis)
    if tp < devices and asked > 1:
        even_sizes = (size for size in range(tp, 0, -1) if devices % size == 0)
        tp = next(size for size in even_sizes if _divides(size, log, shape))
        yield Proposal(
            f"Keep all {devices} devices by splitting the layers: TP {tp}, PP {devices // tp}.",
            {"tensor_parallel_size": tp, "pipeline_parallel_size": devices // tp},
            "The stages take turns on a request, so one request is no faster than on one stage's devices.",
        )


def _has_divisor(log: StartupLog) -> bool:
    return "undivided" in log.figures or "visible_gpus" in log.figures


def _divides(size: int, log: StartupLog, shape: ModelShape | None) -> bool:
    """Only powers of two are sure to divide a vocabulary, which is padded to a multiple of 64."""
    is_power_of_two = size & (size - 1) == 0
    has_obstacle = shape is not None and tensor_parallel_obstacle(shape, size)
    return is_power_of_two and log.figures.get("undivided", 0) % size == 0 and not has_obstacle


def _all_devices(summary: str) -> Proposal:
    return Proposal(summary, shell_prefix="nvidia-smi -L && env -u CUDA_VISIBLE_DEVICES ")


def _no_device(log: StartupLog) -> Iterator[Proposal]:
    yield _all_devices(
        "Start it where nvidia-smi lists a GPU, with CUDA_VISIBLE_DEVICES not empty. A container "
        "needs --gpus all, a pod needs nvidia.com/gpu, and under Ray the actor that builds the "
        "engine needs a GPU of its own."
    )


def _not_loaded(log: StartupLog) -> Iterator[Proposal]:
    if "access_denied" in log.tags:
        summary = "Accept the model's terms on its Hub page, and sign in with a token that may read gated models."
        yield Proposal(summary, shell_prefix="hf auth login && ")
    elif "hub_unreachable" in log.tags:
        summary = "Let the machine reach the Hub, or download the model elsewhere and give its folder."
        yield Proposal(summary, shell_prefix="env -u HF_HUB_OFFLINE -u TRANSFORMERS_OFFLINE ")
    elif "needs_remote_code" in log.tags:
        cost = "The model's own Python runs with your rights."
        yield Proposal("Read the model's code, then let it run.", {"trust_remote_code": True}, cost)
    elif "architecture_unknown" in log.tags:
        yield other_remedies.upgrade(log, "this version is older than the model")
    elif "weights_differ" in log.tags:
        yield from other_remedies.for_odd_checkpoint(log)
    else:
        yield Proposal("Check the model's id, or that its folder is mounted and holds config.json and whole weights.")


def _quantization(log: StartupLog) -> Iterator[Proposal]:
    cost = "The weights are loaded as they are stored."
    yield Proposal("Leave out quantization, so that the checkpoint decides.", {"quantization": None}, cost)
    if "not_quantised" in log.tags:
        yield Proposal.of(edits.quantise("fp8"))


def _lora_rank(log: StartupLog) -> Iterator[Proposal]:
    rank = int(log.figures.get("lora_rank", 0))
    if rank <= log.settings.get("max_lora_rank", 0) and "lora_target_modules" in log.other_flags:
        cost = "Each adapter's slot takes more memory."
        yield Proposal.of_flag(FlagChange("Let adapters change every module", cost, "lora_target_modules", "all"))
        return
    if (allowed := next((each for each in _LORA_RANKS if each >= rank), None)) is None:
        yield Proposal("Merge the adapter into the model's weights, and serve those: its rank is too high for a slot.")
        return
    changes = {"enable_lora": True, "max_lora_rank": allowed}
    cost = "Each adapter's slot takes more memory, which the cache loses."
    yield Proposal(f"Raise max_lora_rank to {allowed}.", changes, cost, "log", f"The adapter's rank is {rank}.")


def _host_memory(log: StartupLog) -> Iterator[Proposal]:
    if "unified_memory" in log.tags:
        yield from smaller_share(log)
    if log.settings.get("kv_offloading_size"):
        cost = "Evicted blocks are computed again."
        yield Proposal("Leave out kv_offloading_size, the cache on the host.", {"kv_offloading_size": None}, cost)
    offloaded = " It must also hold cpu_offload_gb for each GPU." if log.settings.get("cpu_offload_gb") else ""
    summary = "Give the process more RAM: raise the limit of its container, pod, job or WSL, or stop other programs."
    yield Proposal(summary + offloaded)
    if log.stage in ("profiling", "graphs", "prefill_graphs", "warm_up"):
        summary = "Compile fewer kernels at once: each compiler takes gigabytes of host memory."
        yield Proposal(summary, cost="The first start takes longer.", shell_prefix="MAX_JOBS=2 ")


_BY_CAUSE: dict[str, Callable[[StartupLog], Iterable[Proposal]]] = {
    "kv_cache_too_small": _pool_exhausted,
    "device_memory_in_use": _device_in_use,
    "no_visible_device": _no_device,
    "model_not_loaded": _not_loaded,
    "quantization_mismatch": _quantization,
    "lora_rank_too_large": _lora_rank,
    "host_out_of_memory": _host_memory,
    "killed": _host_memory,
    "other": other_failures.propose,
}
