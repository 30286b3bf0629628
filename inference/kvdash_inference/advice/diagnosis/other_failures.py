"""Failures of the cause `other`, which are not about size. The tag of a known line picks each."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from kvdash_inference.advice.diagnosis.out_of_memory import no_graphs, smaller_step
from kvdash_inference.advice.diagnosis.result import Proposal
from kvdash_inference.engines.logs import engine_of, format_of
from kvdash_inference.logs.startup_log import StartupLog

_Remedies = Callable[[StartupLog], Iterable[Proposal]]


class KnownFailure(NamedTuple):
    reason: str
    remedies: _Remedies
    quotes_error: bool = False
    """True where the first error says more, or is what led to this."""


def explain(log: StartupLog) -> str:
    known = _known(log)
    first_error = f"The first error was: {log.error}" if log.error else ""
    if known:
        return f"{known.reason} {first_error}".strip() if known.quotes_error else known.reason
    if first_error:
        return f"It failed for a reason that kvdash does not know. {first_error}"
    return "The log shows that it failed, but not the error itself. Give the lines around this report too."


def propose(log: StartupLog) -> Iterable[Proposal]:
    known = _known(log)
    return known.remedies(log) if known else _for_unknown_error(log)


def _known(log: StartupLog) -> KnownFailure | None:
    return next((failure for tag, failure in _BY_TAG.items() if tag in log.tags), None)


def _for_unknown_error(log: StartupLog) -> Iterator[Proposal]:
    if log.stage in ("graphs", "prefill_graphs"):
        yield from no_graphs(log)
    yield from _fuller_errors(log)


def _fuller_errors(log: StartupLog) -> Iterator[Proposal]:
    variable = format_of(log).debug_variable
    prefix = "CUDA_LAUNCH_BLOCKING=1 " + (f"{variable}=DEBUG " if variable else "")
    summary = "Start again with fuller errors, and read the first one."
    yield Proposal(summary, cost="It runs slower.", shell_prefix=prefix)


def _advice(summary: str) -> _Remedies:
    return lambda log: [Proposal(summary)]


def _in_dtype(dtype: str, why: str, cost: str) -> _Remedies:
    return lambda log: [Proposal(f"Run in {dtype}, which {why}.", {"dtype": dtype}, cost)]


_NEWER_CARD = _advice("Use a newer card, or a checkpoint that is unquantised or in GPTQ.")
_OVERFLOW = "A few models overflow in it."


def _without_fp8(log: StartupLog) -> Iterable[Proposal]:
    if not log.settings.get("kv_cache_dtype", "").startswith("fp8"):
        return _NEWER_CARD(log)
    return [Proposal("Keep the cache in 16 bits.", {"kv_cache_dtype": None}, "It holds half the tokens.")]


def _larger_step(log: StartupLog) -> Iterator[Proposal]:
    if tokens := log.figures.get("least_step_tokens"):
        summary = f"Raise max_num_batched_tokens to {tokens:,}."
        yield Proposal(summary, {"max_num_batched_tokens": tokens}, "A step takes more memory.", "log")


def _chunked_or_larger_step(log: StartupLog) -> Iterator[Proposal]:
    cost = "Long prompts take more steps. Some embedding and multimodal models cannot be run so."
    yield Proposal("Turn on chunked prefill.", {"enable_chunked_prefill": True}, cost)
    yield from _larger_step(log)


def _matching_build(log: StartupLog) -> Iterator[Proposal]:
    yield Proposal(
        f"Run the official image of {engine_of(log).title}, or install it into a new virtual "
        "environment, in a build for this card and for the CUDA version that nvidia-smi shows."
    )


def _after_kernel_fault(log: StartupLog) -> Iterator[Proposal]:
    yield from no_graphs(log)
    yield from _fuller_errors(log)
    yield Proposal("Try the engine's newest release. If one card always fails, look for Xid errors in dmesg.")


def _for_nccl(log: StartupLog) -> Iterator[Proposal]:
    yield Proposal("Start again with NCCL's own log, and read its first WARN line.", shell_prefix="NCCL_DEBUG=INFO ")
    yield from _SHARED_MEMORY(log)
    yield _WITHOUT_PEER_ACCESS


def _after_hang(log: StartupLog) -> Iterator[Proposal]:
    yield Proposal("Read the log of every rank and node: when one fails, the others wait for it.")
    if log.settings.get("tensor_parallel_size", 1) > 1:
        yield _WITHOUT_PEER_ACCESS
    yield from no_graphs(log)


def _after_lost_process(log: StartupLog) -> Iterator[Proposal]:
    if not log.error:
        yield Proposal("See in dmesg, or in the container's status, whether it was killed for lack of RAM.")
    yield from _fuller_errors(log)


_SHARED_MEMORY = _advice("Give the container --ipc=host or --shm-size 16g, or the pod a memory volume at /dev/shm.")
_WITHOUT_PEER_ACCESS = Proposal(
    "Turn off peer-to-peer transfers, which IOMMU or ACS break on some hosts.",
    cost="The GPUs exchange data more slowly.",
    shell_prefix="NCCL_P2P_DISABLE=1 ",
)

# The first tag that a log has is meant, so causes stand before what they lead to.
_BY_TAG = {
    "no_bfloat16": KnownFailure(
        "The model runs in bfloat16, which this GPU does not have.",
        _in_dtype("float16", "this card has", _OVERFLOW),
    ),
    "needs_float16": KnownFailure(
        "The kernels of this checkpoint's quantisation do not run in bfloat16.",
        _in_dtype("float16", "this quantisation needs", _OVERFLOW),
    ),
    "no_float16": KnownFailure(
        "The model overflows in float16, so the engine refuses that.",
        _in_dtype("bfloat16", "this model needs", "A card older than Ampere lacks it: there, give float32."),
    ),
    "no_fp8": KnownFailure(
        "A kernel computes in fp8, for the cache or the weights, which needs compute capability 8.9.", _without_fp8
    ),
    "card_too_old": KnownFailure("The GPU is too old for the kernels of this checkpoint's quantisation.", _NEWER_CARD),
    "step_too_small": KnownFailure(
        "One step must hold a whole block, an image, or a token of each request, "
        "and max_num_batched_tokens is too small for that.",
        _larger_step,
    ),
    "step_below_length": KnownFailure(
        "Without chunked prefill one step must hold a whole prompt, and max_num_batched_tokens is under the length.",
        _chunked_or_larger_step,
    ),
    "bad_flag": KnownFailure(
        "This version of the engine does not take one of the command's flags, or its value.",
        _advice("Compare the flag that the error names with this version's --help: flags come and go."),
    ),
    "no_shared_memory": KnownFailure("The ranks could not get shared memory: /dev/shm is too small.", _SHARED_MEMORY),
    "port_taken": KnownFailure(
        "Another process, often an earlier server, holds the port.",
        _advice("Stop the process that holds the port, or give another --port."),
    ),
    "disk_full": KnownFailure(
        "A disk, or /dev/shm, is full.",
        _advice("Make room where df -h shows none, or move the downloads with HF_HOME."),
    ),
    "no_kernels_for_card": KnownFailure(
        "The engine, or a library of it, was not built for this card's architecture or for this driver.",
        _matching_build,
    ),
    "libraries_differ": KnownFailure(
        "The engine was built for another version of PyTorch or CUDA than the one that is installed.",
        _matching_build,
    ),
    "no_build_tools": KnownFailure(
        "The engine compiles kernels as it starts, and a compiler or a header is missing or too old.",
        _advice("Install gcc, Python's headers and the CUDA toolkit of PyTorch's version, and set CUDA_HOME to it."),
    ),
    "workspace_full": KnownFailure(
        "A step needed more than the fixed workspace of FlashInfer's attention. Free memory plays no part in that.",
        smaller_step,
    ),
    "kernel_fault": KnownFailure(
        "A kernel touched memory that is not its own. That is a bug in the engine or a library, "
        "or a faulty card, and no lack of memory.",
        _after_kernel_fault,
    ),
    "settings_refused": KnownFailure(
        "The engine refused its settings.", _advice("Change the setting that the error names."), quotes_error=True
    ),
    "slow_start": KnownFailure("The server gave up waiting for its engine to start.", lambda log: ()),
    "hung": KnownFailure("A step hung, and a watchdog ended the server.", _after_hang, quotes_error=True),
    "nccl_failed": KnownFailure("NCCL failed, so the ranks could not exchange data.", _for_nccl, quotes_error=True),
    "crashed": KnownFailure(
        "The process crashed in native code, such as a kernel, a driver or NCCL.", _fuller_errors, quotes_error=True
    ),
    "process_lost": KnownFailure("One of the engine's processes died.", _after_lost_process, quotes_error=True),
}
