"""Remedies for crashes, hangs and broken installations. Hardly any can be checked."""

from collections.abc import Callable, Iterable, Iterator

from kvdash_inference.advice.diagnosis.out_of_memory import no_graphs
from kvdash_inference.advice.diagnosis.result import Proposal
from kvdash_inference.engines.logs import engine_of, format_of
from kvdash_inference.logs.startup_log import StartupLog

Remedies = Callable[[StartupLog], Iterable[Proposal]]

_WITHOUT_PEER_ACCESS = Proposal(
    "Turn off peer-to-peer transfers, which IOMMU or ACS break on some hosts.",
    cost="The GPUs exchange data more slowly.",
    shell_prefix="NCCL_P2P_DISABLE=1 ",
)


def upgrade(log: StartupLog, why: str) -> Proposal:
    prefix = f"pip install --upgrade {engine_of(log).package} && "
    cost = "Defaults shift between versions, and flags that are gone are left out."
    return Proposal(f"Upgrade the engine: {why}.", cost=cost, shell_prefix=prefix, upgrades=True)


def for_odd_checkpoint(log: StartupLog) -> Iterator[Proposal]:
    yield Proposal("Check that the download is whole: the folder must hold every shard that its index names.")
    yield upgrade(log, "the checkpoint may be in a layout that this version does not know")


def for_unknown_error(log: StartupLog) -> Iterator[Proposal]:
    if log.stage in ("graphs", "prefill_graphs"):
        yield from no_graphs(log)
    if log.stage == "loading":
        yield from for_odd_checkpoint(log)
    yield from fuller_errors(log)


def fuller_errors(log: StartupLog) -> Iterator[Proposal]:
    variable = format_of(log).debug_variable
    prefix = "CUDA_LAUNCH_BLOCKING=1 " + (f"{variable}=DEBUG " if variable else "")
    summary = "Start again with fuller errors, and read the first one."
    yield Proposal(summary, cost="It runs slower.", shell_prefix=prefix)


def advice(summary: str) -> Remedies:
    return lambda log: [Proposal(summary)]


def in_dtype(dtype: str, why: str, cost: str) -> Remedies:
    return lambda log: [Proposal(f"Run in {dtype}, which {why}.", {"dtype": dtype}, cost)]


def newer_card(log: StartupLog) -> Iterator[Proposal]:
    yield Proposal("Use a newer card, or a checkpoint that is unquantised or in GPTQ.")


def without_fp8(log: StartupLog) -> Iterable[Proposal]:
    if not log.settings.get("kv_cache_dtype", "").startswith("fp8"):
        return newer_card(log)
    return [Proposal("Keep the cache in 16 bits.", {"kv_cache_dtype": None}, "It holds half the tokens.")]


def larger_step(log: StartupLog) -> Iterator[Proposal]:
    if tokens := log.figures.get("least_step_tokens"):
        summary = f"Raise max_num_batched_tokens to {tokens:,}."
        yield Proposal(summary, {"max_num_batched_tokens": tokens}, "A step takes more memory.", "log")


def chunked_or_larger_step(log: StartupLog) -> Iterator[Proposal]:
    cost = "Long prompts take more steps. Some embedding and multimodal models cannot be run so."
    yield Proposal("Turn on chunked prefill.", {"enable_chunked_prefill": True}, cost)
    yield from larger_step(log)


def matching_build(log: StartupLog) -> Iterator[Proposal]:
    yield Proposal(
        f"Run the official image of {engine_of(log).title}, or install it into a new virtual "
        "environment, in a build for this card and for the CUDA version that nvidia-smi shows."
    )


def after_kernel_fault(log: StartupLog) -> Iterator[Proposal]:
    yield from no_graphs(log)
    yield from fuller_errors(log)
    yield upgrade(log, "the bug may be fixed. If the same card always fails, look for Xid errors in dmesg")


def for_nccl(log: StartupLog) -> Iterator[Proposal]:
    yield Proposal("Start again with NCCL's own log, and read its first WARN line.", shell_prefix="NCCL_DEBUG=INFO ")
    yield from more_shared_memory(log)
    yield _WITHOUT_PEER_ACCESS


def after_hang(log: StartupLog) -> Iterator[Proposal]:
    yield Proposal("Read the log of every rank and node: when one fails, the others wait for it.")
    if log.settings.get("tensor_parallel_size", 1) > 1:
        yield _WITHOUT_PEER_ACCESS
    yield from no_graphs(log)


def past_proxy(log: StartupLog) -> Iterator[Proposal]:
    summary = "If the host has a proxy, keep that request away from it."
    yield Proposal(summary, shell_prefix="no_proxy=127.0.0.1,localhost,0.0.0.0 ")
    yield from fuller_errors(log)


def after_lost_process(log: StartupLog) -> Iterator[Proposal]:
    if not log.error:
        yield Proposal("See in dmesg, or in the container's status, whether it was killed for lack of RAM.")
    yield from fuller_errors(log)


def more_shared_memory(log: StartupLog) -> Iterator[Proposal]:
    yield Proposal("Give the container --ipc=host or --shm-size 16g, or the pod a memory volume at /dev/shm.")
