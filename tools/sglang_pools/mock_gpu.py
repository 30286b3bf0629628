"""A card that torch reports, and whose tensors live on the meta device, where they take no memory."""

import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch
import torch.distributed as dist
import triton
from torch.overrides import TorchFunctionMode
from torch.testing._internal.distributed.fake_pg import FakeStore

from kvdash_inference.hardware.device import Device

# Where SGLang asks what the weights have left.
_BUDGET_FUNCTIONS = ("_profile_available_bytes", "profile_max_num_token")
_IDLE_CALLS = "set_device empty_cache synchronize _lazy_init reset_peak_memory_stats manual_seed_all set_stream"
_READS = ("item", "__int__", "__index__", "__float__", "__bool__", "tolist", "cpu", "numpy")
_STREAM_TYPES = "Stream Event current_stream default_stream stream device MemPool"


def returning(value: object = None) -> Callable[..., Any]:
    return lambda *_, **__: value


@dataclass
class MockGpu:
    device: Device
    free_bytes: int
    weights_bytes: int = 0
    """What the tensors took when SGLang first worked out its budget."""

    @property
    def capability(self) -> tuple[int, int]:
        """For an AMD card, torch gives `gfx942` as (9, 4)."""
        name = self.device.capability_name
        return self.device.capability or (int(name[3:-2]), int(name[-2]))

    @contextmanager
    def installed(self) -> Iterator[None]:
        """Its patches stay, so the process is of no other use afterwards."""
        self._patch_torch()
        self._patch_triton()
        _patch_collectives()
        with _OnMeta():
            yield

    def _patch_torch(self) -> None:
        properties = SimpleNamespace(
            name=self.device.name,
            major=self.capability[0],
            minor=self.capability[1],
            gcnArchName=self.device.capability_name,
            total_memory=self.device.memory_bytes,
            is_integrated=self.device.has_unified_memory,
            multi_processor_count=132,
            max_threads_per_multi_processor=2048,
            shared_memory_per_block_optin=232_448,
            warp_size=32,
        )
        answers = {
            "is_available": True,
            "is_bf16_supported": True,
            "is_current_stream_capturing": False,
            "device_count": 64,
            "get_device_properties": properties,
            "get_device_capability": self.capability,
            "get_device_name": self.device.name,
            **dict.fromkeys(("current_device", "memory_allocated", "memory_reserved", "max_memory_allocated"), 0),
            **dict.fromkeys(_IDLE_CALLS.split()),
        }
        vars(torch.cuda).update({name: returning(value) for name, value in answers.items()})
        vars(torch.cuda).update(dict.fromkeys(_STREAM_TYPES.split(), _Stream), mem_get_info=self._memory)
        vars(torch).update(get_device_module=returning(torch.cuda))
        vars(torch.library).update(register_fake=returning(lambda function: function))
        vars(torch.version).update({"hip": "7.0.0"} if self.device.is_rocm else {"cuda": "13.0"})

    def _patch_triton(self) -> None:
        major, minor = self.capability
        backend, arch = ("hip", self.device.gfx_target) if self.device.is_rocm else ("cuda", 10 * major + minor)
        target = SimpleNamespace(backend=backend, arch=arch, warp_size=32)
        triton.runtime.driver.set_active(mock.MagicMock(get_current_target=returning(target)))
        triton.runtime.JITFunction.run = triton.runtime.Autotuner.run = returning()

    def _memory(self, *_: object) -> tuple[int, int]:
        if not self.weights_bytes and sys._getframe(2).f_code.co_name in _BUDGET_FUNCTIONS:
            self.weights_bytes = _meta_bytes()
        return self.free_bytes - self.weights_bytes, self.device.memory_bytes


class _Stream(mock.MagicMock):
    def __init__(self, *_: object, **__: object) -> None:
        super().__init__()


class _OnMeta(TorchFunctionMode):
    """What is made for CUDA goes to the meta device, and whatever is read from there is 1."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(function, "__name__", ""), dict(kwargs or {})
        if function is torch.device:
            return function(*args, **kwargs)
        if "device" in kwargs:
            kwargs["device"] = "meta" if isinstance(kwargs["device"], int) else _without_cuda(kwargs["device"])
        kwargs.pop("pin_memory", None)
        if name in ("pin_memory", "cuda"):
            return args[0].to("meta") if name == "cuda" else args[0]
        if name in _READS and args[0].is_meta:
            return function(torch.ones(args[0].shape, dtype=args[0].dtype, device="cpu"))
        return function(*(map(_without_cuda, args) if name == "to" else args), **kwargs)


def _without_cuda(value: object) -> object:
    return "meta" if isinstance(value, str | torch.device) and str(value).startswith("cuda") else value


def _meta_bytes() -> int:
    gc.collect()
    tensors = (each for each in gc.get_objects() if issubclass(type(each), torch.Tensor) and each.is_meta)
    storages = (tensor.untyped_storage() for tensor in tensors)
    return sum({storage._cdata: storage.nbytes() for storage in storages}.values())


def _patch_collectives() -> None:
    """One process plays its rank, and hears its own values back from the others."""
    start, new_group = dist.init_process_group, dist.new_group

    def start_alone(*_: object, world_size: int = 1, rank: int = 0, **__: object) -> None:
        start("fake", store=FakeStore(), world_size=world_size, rank=rank)

    def gather(gathered: list[object], own: object, *_: object, **__: object) -> None:
        gathered[:] = [own] * len(gathered)

    vars(dist).update(
        dict.fromkeys(("barrier", "monitored_barrier", "all_reduce", "broadcast"), returning()),
        init_process_group=start_alone,
        new_group=lambda ranks=None, *_, **__: new_group(ranks),
        all_gather_object=gather,
    )
