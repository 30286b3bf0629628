"""Copies between the host and the device: their order, their overlap with compute, and pinning."""

import gc
import threading
from types import SimpleNamespace

import pytest
import torch

from kvdash_inference.cache.tiers import Copies
from kvdash_inference.engine.block_store import BlockStore
from kvdash_inference.engine.transfers import host_bytes
from kvdash_inference.engine.weight_offload import OffloadedLayers
from kvdash_inference.errors import InputError
from kvdash_kernels import ops
from kvdash_kernels.reference.backend import ReferenceBackend
from kvdash_kernels.weights import Linear
from support.server import wait_until

CPU = torch.device("cpu")


def numbered_pool(backend):
    pool = backend.allocate_pool(4, 8, 1)
    pool.blocks[:] = torch.arange(4)[:, None]
    return pool


def test_stores_and_loads_run_while_the_step_computes_and_end_before_the_next():
    meeting = threading.Barrier(2, timeout=60)

    class MeetingBackend(ReferenceBackend):
        def copy_blocks(self, source, target, pairs):
            meeting.wait()
            super().copy_blocks(source, target, pairs)

    backend = MeetingBackend(CPU, torch.float32)
    pool = numbered_pool(backend)
    store = BlockStore(backend, pool, 1)
    store.copy_around(Copies(stores=[(3, 0)], loads=[(0, 1)]), lambda: [meeting.wait(), meeting.wait()])
    assert store.copy_around(Copies(), pool.blocks[:, 0].tolist) == [0, 3, 2, 3]


def test_a_block_is_evicted_before_a_state_or_the_step_overwrites_it():
    backend = ReferenceBackend(CPU, torch.float32)
    pool = numbered_pool(backend)
    store = BlockStore(backend, pool, 1)
    seen = store.copy_around(Copies(evictions=[(1, 0)], states=[(2, 1)]), pool.blocks[:, 0].tolist)
    store.copy_around(Copies(loads=[(0, 3)]), lambda: None)
    assert (seen, store.copy_around(Copies(), pool.blocks[:, 0].tolist)) == ([0, 2, 2, 3], [0, 2, 2, 1])


def test_the_next_offloaded_layer_arrives_while_this_one_runs():
    offloaded = OffloadedLayers(CPU)
    taken = [offloaded.take([ops.Embed(Linear(torch.full((4, 4), n + 1.0), None, None, 4, 4))]) for n in range(4)]
    offloaded.begin()
    layers = [layer() for layer in taken]
    for step in range(8):
        (arrive, running, leave), following = layers[step % 4], layers[(step + 1) % 4][1]
        arrive.function(None, None)
        wait_until(lambda following=following, step=step: (following.table.weight == (step + 1) % 4 + 1).all())
        assert (running.table.weight == step % 4 + 1).all()
        leave.function(None, None)


@pytest.fixture
def pinned(monkeypatch):
    """The ranges that a stand-in for the CUDA runtime holds pinned. It has room for 1 MiB."""
    ranges = {}

    def register(address, size_bytes, flags):
        return "success" if size_bytes <= 2**20 and ranges.setdefault(address, size_bytes) else "out of memory"

    runtime = SimpleNamespace(
        cudaHostRegister=register,
        cudaHostUnregister=ranges.pop,
        cudaError=SimpleNamespace(success="success"),
        cudaGetErrorString=str,
    )
    monkeypatch.setattr(torch.cuda, "cudart", lambda: runtime)
    return ranges


def test_a_gpus_host_memory_is_pinned_to_the_byte_for_as_long_as_any_view_of_it_lives(pinned):
    view = host_bytes(600_000, torch.device("cuda"))[:64].view(torch.float32)
    gc.collect()
    assert pinned == {view.data_ptr(): 600_000}
    del view
    assert pinned == {}


def test_memory_that_cannot_be_pinned_names_the_settings(pinned):
    with pytest.raises(
        InputError, match=r"could not pin 2.* MiB of host memory: out of memory. Lower kv_offloading_size"
    ):
        host_bytes(2**21, torch.device("cuda"))
