"""Failures of the cause `other`, which are not about size. The tag of a known line picks each."""

from collections.abc import Iterable
from typing import NamedTuple

from kvdash_inference.advice.diagnosis import other_remedies
from kvdash_inference.advice.diagnosis.out_of_memory import smaller_step
from kvdash_inference.advice.diagnosis.result import Proposal
from kvdash_inference.logs.startup_log import StartupLog

_OVERFLOW = "A few models overflow in it."


class KnownFailure(NamedTuple):
    reason: str
    remedies: other_remedies.Remedies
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
    return known.remedies(log) if known else other_remedies.for_unknown_error(log)


def _known(log: StartupLog) -> KnownFailure | None:
    return next((failure for tag, failure in _BY_TAG.items() if tag in log.tags), None)


# The first tag that a log has is meant, so causes stand before what they lead to.
_BY_TAG = {
    "no_bfloat16": KnownFailure(
        "The model runs in bfloat16, which this GPU does not have.",
        other_remedies.in_dtype("float16", "this card has", _OVERFLOW),
    ),
    "needs_float16": KnownFailure(
        "The kernels of this checkpoint's quantisation do not run in bfloat16.",
        other_remedies.in_dtype("float16", "this quantisation needs", _OVERFLOW),
    ),
    "no_float16": KnownFailure(
        "The model overflows in float16, so the engine refuses that.",
        other_remedies.in_dtype(
            "bfloat16", "this model needs", "A card older than Ampere lacks it: there, give float32."
        ),
    ),
    "no_fp8": KnownFailure(
        "A kernel computes in fp8, for the cache or the weights, which needs compute capability 8.9.",
        other_remedies.without_fp8,
    ),
    "card_too_old": KnownFailure(
        "The GPU is too old for the kernels of this checkpoint's quantisation.", other_remedies.newer_card
    ),
    "kernel_unsupported": KnownFailure(
        "A kernel needs a newer card, or more on-chip shared memory than this one has.",
        other_remedies.advice(
            "Name another attention backend, or use a card that this model's kernels were written for."
        ),
    ),
    "step_too_small": KnownFailure(
        "One step must hold a whole block, an image, or a token of each request, "
        "and max_num_batched_tokens is too small for that.",
        other_remedies.larger_step,
    ),
    "step_below_length": KnownFailure(
        "Without chunked prefill one step must hold a whole prompt, and max_num_batched_tokens is under the length.",
        other_remedies.chunked_or_larger_step,
    ),
    "bad_flag": KnownFailure(
        "This version of the engine does not take one of the command's flags or its value, or needs another.",
        other_remedies.advice("Compare the flag that the error names with this version's --help: flags come and go."),
    ),
    "no_shared_memory": KnownFailure(
        "The ranks could not get shared memory: /dev/shm is too small.", other_remedies.more_shared_memory
    ),
    "port_taken": KnownFailure(
        "Another process, often an earlier server, holds the port.",
        other_remedies.advice("Stop the process that holds the port, or give another --port."),
    ),
    "disk_full": KnownFailure(
        "A disk, or /dev/shm, is full.",
        other_remedies.advice("Make room where df -h shows none, or move the downloads with HF_HOME."),
    ),
    "no_kernels_for_card": KnownFailure(
        "The engine, or a library of it, was not built for this card's architecture or for this driver.",
        other_remedies.matching_build,
    ),
    "libraries_differ": KnownFailure(
        "The engine was built for another version of PyTorch or CUDA than the one that is installed.",
        other_remedies.matching_build,
    ),
    "no_build_tools": KnownFailure(
        "The engine compiles kernels as it starts, and a compiler or a header is missing or too old.",
        other_remedies.advice(
            "Install gcc, Python's headers and the CUDA toolkit of PyTorch's version, and set CUDA_HOME to it."
        ),
    ),
    "workspace_full": KnownFailure(
        "A step needed more than the fixed workspace of FlashInfer's attention. Free memory plays no part in that.",
        smaller_step,
    ),
    "kernel_fault": KnownFailure(
        "A kernel touched memory that is not its own. That is a bug in the engine or a library, "
        "or a faulty card, and no lack of memory.",
        other_remedies.after_kernel_fault,
    ),
    "settings_refused": KnownFailure(
        "The engine refused its settings.",
        other_remedies.advice("Change the setting that the error names."),
        quotes_error=True,
    ),
    "own_request_failed": KnownFailure(
        "The server's warm-up request to itself failed, so it ended.", other_remedies.past_proxy, quotes_error=True
    ),
    "slow_start": KnownFailure("The server gave up waiting for its engine to start.", lambda log: ()),
    "hung": KnownFailure("A step hung, and a watchdog ended the server.", other_remedies.after_hang, quotes_error=True),
    "nccl_failed": KnownFailure(
        "NCCL failed, so the ranks could not exchange data.", other_remedies.for_nccl, quotes_error=True
    ),
    "crashed": KnownFailure(
        "The process crashed in native code, such as a kernel, a driver or NCCL.",
        other_remedies.fuller_errors,
        quotes_error=True,
    ),
    "process_lost": KnownFailure(
        "One of the engine's processes died.", other_remedies.after_lost_process, quotes_error=True
    ),
}
