"""Starts SGLang's scheduler, with weights that are created but never loaded, and stops it at its pools."""

import argparse
import inspect
import os
import sys
from importlib import import_module
from typing import Any, NamedTuple
from unittest import mock

import torch

from kvdash_inference.hardware.catalogue import driver_total_mib
from tools.releases import source
from tools.sglang_pools.mock_gpu import MockGpu, returning

# SGLang takes any of these that it can import for a sign of other hardware.
_ABSENT = (
    "nixl_ep torch_npu habana_frameworks torch_musa torchada mlx mindspore torch_mlu foundry torch_memory_saver ray"
)
_ABSENT_ON_CUDA, _ABSENT_ON_ROCM = "aiter amdsmi vllm", "flashinfer deep_gemm"
_IDLE_FUNCTIONS = """
    initialize_dummy_weights init_cublas post_load_weights _post_load_weights
    monkey_patch_vllm_parallel_state is_confidential_compute
"""
_IDLE_METHODS = """
    init_ipc_channels init_sockets init_tokenizer init_soft_watchdog maybe_warmup_bf16_gemms
    maybe_precompile_model_kernels_after_loading
"""
_AFTER_THE_POOLS = ("init_cublas", "init_attention_backend", "init_attention_backends")


class Sized(NamedTuple):
    weights_bytes: int
    fraction: float
    page_size: int
    tokens: int
    window_tokens: int | None
    state_slots: int | None
    requests: int


class _PoolsAllocated(BaseException):
    """Carries the model runner past SGLang's own handlers."""


def size_pools(gpu: MockGpu, words: list[str], stage: int) -> Sized:
    _prepare_imports(gpu)
    scheduler = _module("managers.scheduler")
    _module("models.registry")
    _patch_functions(gpu)
    _patch_classes(scheduler.Scheduler, _module("model_executor.model_runner").ModelRunner)
    arguments, resolved = _parse([*words, "--load-format", "dummy", "--skip-tokenizer-init"])
    context = _module("runtime_context")
    rank = context.SpawnRanks(world_rank=stage * resolved.tp_size, dp_rank=0, gpu_id=0)
    context.publish(arguments, role="scheduler", ranks=rank)
    try:
        scheduler.Scheduler(arguments, mock.MagicMock(nccl_port=1), **_ranks(scheduler.Scheduler, stage))
    except _PoolsAllocated as stop:
        [runner] = stop.args
    return Sized(
        gpu.weights_bytes,
        round(resolved.mem_fraction_static, 9),
        runner.page_size,
        runner.max_total_num_tokens,
        getattr(runner, "swa_max_total_num_tokens", None),
        context.get_schedule().max_mamba_cache_size,
        runner.max_running_requests,
    )


def _module(name: str) -> Any:
    return import_module(f"sglang.srt.{name}")


def _prepare_imports(gpu: MockGpu) -> None:
    is_rocm = gpu.device.is_rocm
    os.environ.update(SGLANG_HOST_IP="127.0.0.1", SGLANG_USE_AITER=str(int(is_rocm)), TORCHDYNAMO_DISABLE="1")
    absent: dict[str, Any] = dict.fromkeys(f"{_ABSENT} {_ABSENT_ON_ROCM if is_rocm else _ABSENT_ON_CUDA}".split())
    sys.modules.update(absent)
    source.stub_out("zmq", "sglang.srt.managers.multimodal_processor", "sglang.srt.speculative.cpp_ngram.ngram_corpus")


def _patch_functions(gpu: MockGpu) -> None:
    """In every module that has imported them."""
    replacements = {
        **dict.fromkeys(_IDLE_FUNCTIONS.split(), returning()),
        **dict.fromkeys(("is_port_available", "is_full_nvlink"), returning(True)),
        **dict.fromkeys(
            ("get_nvgpu_memory_capacity", "get_amdgpu_memory_capacity"), returning(driver_total_mib(gpu.device))
        ),
        "broadcast_pyobj": lambda data, *_, **__: data,
        "get_zmq_socket": mock.MagicMock(),
    }
    for name, module in list(sys.modules.items()):
        if name.startswith("sglang"):
            vars(module).update({key: value for key, value in replacements.items() if key in vars(module)})


def _patch_classes(scheduler: Any, runner: Any) -> None:
    def stop(self: object, *_: object, **__: object) -> None:
        raise _PoolsAllocated(self)

    group = _module("distributed.parallel_state").GroupCoordinator
    start_group = group.__init__

    def start_without_kernels(self: object, *args: object, **options: object) -> None:
        start_group(self, *args, **{key: False if key.startswith("use_") else value for key, value in options.items()})

    group.__init__ = start_without_kernels
    _module("model_loader.loader").DummyModelLoader.load_model = _create_model
    scheduler.is_generation, scheduler.ipc_channels = True, mock.MagicMock()
    for name in _IDLE_METHODS.split():
        setattr(scheduler, name, returning())
        setattr(runner, name, returning())
    for name in _AFTER_THE_POOLS:
        setattr(runner, name, stop)


def _create_model(self: Any, *, model_config: Any, device_config: object) -> Any:
    """Without the kernels that repack weights once they are loaded."""
    loader = _module("model_loader.loader")
    with loader.set_default_torch_dtype(model_config.dtype), torch.device("meta"):
        scheme = loader._get_quantization_config(model_config, self.load_config)
        return loader._initialize_model(model_config, self.load_config, scheme).eval()


def _parse(words: list[str]) -> tuple[Any, Any]:
    """The server's arguments, and a view of them with its defaults."""
    server_args, parser = _module("server_args").ServerArgs, argparse.ArgumentParser()
    server_args.add_cli_args(parser)
    arguments = server_args.from_cli_args(parser.parse_args(words))
    arguments.resolve_once()
    arguments.check_server_args()
    return arguments, _module("arg_groups.model_override_base").resolved_view(arguments)


def _ranks(scheduler: Any, stage: int) -> dict[str, int]:
    names = (name for name in inspect.signature(scheduler).parameters if name == "gpu_id" or name.endswith("_rank"))
    return {name: stage if name == "pp_rank" else 0 for name in names}
