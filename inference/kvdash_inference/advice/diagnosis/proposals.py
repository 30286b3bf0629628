"""What to do about each cause, going by the log alone."""

from collections.abc import Callable, Iterator
from math import floor

from kvdash_inference.advice.diagnosis import memory
from kvdash_inference.advice.diagnosis.result import Basis, Proposal
from kvdash_inference.advice.remedies import edits
from kvdash_inference.capacity.parallel import Parallelism, tensor_parallel_obstacle
from kvdash_inference.capacity.shape import ModelShape
from kvdash_inference.engines.logs import engine_of, format_of
from kvdash_inference.logs.startup_log import StartupLog

# Beside its budget an engine needs room for CUDA graphs, and the other process may grow.
_LEFT_FREE_GIB = 1.0


def propose(log: StartupLog, shape: ModelShape | None) -> list[Proposal]:
    if log.cause == "parallel_size_invalid":
        return list(_parallel_sizes(log, shape))
    if log.cause == "length_over_model_limit":
        return [_model_limit(log, shape)]
    if "requests_refused" in log.tags and not log.cause:
        return list(memory.for_more_cache(log))
    return list(_BY_CAUSE[log.cause](log)) if log.cause else []


def _device_in_use(log: StartupLog) -> Iterator[Proposal]:
    free_gib, total_gib = log.figures.get("gpu_free_gib", 0), log.figures.get("gpu_total_gib", 0)
    fraction = floor(100 * (free_gib - _LEFT_FREE_GIB) / total_gib) / 100 if total_gib else 0
    if fraction > 0.05:
        yield Proposal(
            f"Share the card: lower gpu_memory_utilization to {min(fraction, 1)}.",
            {"gpu_memory_utilization": min(fraction, 1)},
            "A smaller cache, which must still hold one request beside the weights.",
            "log",
            f"It asks for {fraction * total_gib:.2f} GiB of the {free_gib:.2f} GiB that are free.",
        )
    yield Proposal(
        "Stop the other process, which nvidia-smi lists (often an earlier server), and start as before.",
        cost="Whatever else ran on the card.",
    )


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
        summary = "Upgrade the engine: this version is older than the model."
        cost = "Defaults shift between versions."
        upgrade = f"pip install --upgrade {engine_of(log).package} && "
        yield Proposal(summary, cost=cost, shell_prefix=upgrade)
    else:
        yield Proposal("Check the model's id, or that its folder is mounted and holds config.json and whole weights.")


def _other(log: StartupLog) -> Iterator[Proposal]:
    if "no_bfloat16" in log.tags:
        cost = "A few models overflow in it."
        yield Proposal("Run in float16, which this card has.", {"dtype": "float16"}, cost)
    elif "no_fp8" in log.tags and log.settings.get("kv_cache_dtype") == "fp8":
        cost = "It holds half the tokens."
        yield Proposal("Keep the cache in 16 bits.", {"kv_cache_dtype": None}, cost)
    elif {"no_fp8", "card_too_old"} & log.tags:
        yield Proposal("Use a newer card, or a checkpoint that is unquantised or in GPTQ.")
    elif tokens := log.figures.get("least_step_tokens"):
        summary = f"Raise max_num_batched_tokens to {tokens:,}."
        cost = "A step takes a little more memory."
        yield Proposal(summary, {"max_num_batched_tokens": tokens}, cost, "log")
    elif "bad_flag" in log.tags:
        yield Proposal("Compare the flag that the error names with this version's --help: flags come and go.")
    elif "port_taken" in log.tags:
        yield Proposal("Stop the process that holds the port, or give another --port.")
    elif "capturing_graphs" in log.tags and "graphs_captured" not in log.tags:
        yield Proposal.of(edits.NO_GRAPHS)
    else:
        variable = format_of(log).debug_variable
        prefix = "CUDA_LAUNCH_BLOCKING=1 " + (f"{variable}=DEBUG " if variable else "")
        summary = "Start again with fuller errors, and read the first one."
        yield Proposal(summary, cost="It runs slower.", shell_prefix=prefix)


_BY_CAUSE: dict[str, Callable[[StartupLog], Iterator[Proposal]]] = {
    "kv_cache_too_small": memory.for_more_cache,
    "no_memory_for_cache": memory.for_more_cache,
    "out_of_memory": memory.for_more_room,
    "device_memory_in_use": _device_in_use,
    "no_visible_device": _no_device,
    "model_not_loaded": _not_loaded,
    "other": _other,
}
