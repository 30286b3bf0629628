"""The threads that run a graph.

For each node, the calling thread gives every thread a contiguous share of the tasks, and a thread
that has finished its own steals from the others. The caller waits for tasks, never for threads, so
a worker that sleeps or has lost its core costs only the task that it holds. Nobody spins for long.
"""

import os
import threading
from array import array
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from kvdash_kernels.cpu.compiler import Task, Variant, address, bind, kernel, words
from kvdash_kernels.cpu.system import (
    address_of,
    call_kernel,
    exchange,
    fetch_add,
    load_acquire,
    pause,
    read,
    usleep,
    write,
)
from kvdash_kernels.cpu.views import View, at

# A node's fields. It has `counts[COUNT]` rows, taken ROWS at a time, each in COLUMNS tasks.
ENTRY, WORDS, COUNT, ROWS, COLUMNS = range(5)
# The rows of `control`, a cache line each. A share's word holds its last task and its next.
NODE, DONE, SLEEPERS, SPARE, SHARES = range(5)
TOTAL = COLUMNS + 1
HALF = 32
NEXT = (1 << HALF) - 1
SPINS = 4096  # about 0.1 ms
SLEEP_MICROSECONDS = 20


class PoolState(NamedTuple):
    control: View
    threads: int
    read_fd: int  # the two ends of the pipe that workers sleep on
    write_fd: int


@kernel
def _has_tasks(control: View, owner: int) -> bool:
    share = load_acquire(control, SHARES + owner)
    return share & NEXT < share >> HALF


@kernel
def _run_tasks(pool: PoolState, thread: int) -> None:
    control, done = pool.control, 0
    for turn in range(pool.threads):
        owner = (thread + turn) % pool.threads
        while _has_tasks(control, owner):
            share = fetch_add(control, SHARES + owner, 1)
            if share & NEXT < share >> HALF:
                # Only now is the node stable: the caller cannot go on until this task is done.
                node = at(control, NODE, 0)
                block, column = divmod(share & NEXT, node[COLUMNS])
                first = block * node[ROWS]
                last = min(first + node[ROWS], node[TOTAL])
                call_kernel(node[ENTRY], node[WORDS], first, last, column, thread)
                done += 1
    if done:
        fetch_add(control, DONE, done)


@kernel
def run_nodes(task: Task, pool: PoolState, graph: View, counts: View) -> None:
    """Run the nodes from `task.first` to `task.last`."""
    control = pool.control
    for index in range(task.first, task.last):
        node = at(graph, index, 0)
        rows = counts[node[COUNT]]
        tasks = (rows + node[ROWS] - 1) // node[ROWS] * node[COLUMNS]
        if tasks == 1:
            call_kernel(node[ENTRY], node[WORDS], 0, rows, 0, 0)
        if tasks <= 1:
            continue
        for field in range(TOTAL):
            control[NODE, field] = node[field]
        control[NODE, TOTAL] = rows
        control[DONE, 0] = 0
        for owner in range(pool.threads):
            start, stop = tasks * owner // pool.threads, tasks * (owner + 1) // pool.threads
            exchange(control, SHARES + owner, stop << HALF | start)
        if load_acquire(control, SLEEPERS):
            write(pool.write_fd, address_of(at(control, SPARE, 0)), exchange(control, SLEEPERS, 0))
        _run_tasks(pool, 0)
        spins = 0
        while load_acquire(control, DONE) < tasks:
            spins += 1
            pause()
            if spins > SPINS:
                # An idle core lets the system move the late worker onto it.
                usleep(SLEEP_MICROSECONDS)


@kernel
def worker_loop(task: Task, pool: PoolState) -> None:
    spins = 0
    while True:
        spins += 1
        pause()
        if _has_tasks(pool.control, task.thread):
            _run_tasks(pool, task.thread)
            spins = 0
        elif spins > SPINS:
            fetch_add(pool.control, SLEEPERS, 1)
            read(pool.read_fd, address_of(at(pool.control, SPARE, 0)), 1)
            spins = 0


class ThreadPool:
    def __init__(self, threads: int) -> None:
        control = torch.zeros(SHARES + threads, 16, dtype=torch.int64)
        self._state = PoolState(control, threads, *os.pipe())
        self._lock = threading.Lock()
        single = torch.zeros(1, TOTAL + 1, dtype=torch.int64)
        self._single = single.numpy()[0]
        self._run_single = bind(run_nodes, self._state, single, single)
        for thread in range(1, threads):
            loop, task = bind(worker_loop, self._state), Task(0, 0, 0, thread)
            threading.Thread(target=loop, args=task, name="kernels", daemon=True).start()

    def runner(self, graph: Tensor, counts: Tensor) -> Callable[[int, int], None]:
        """A function that runs a range of the graph's nodes."""
        entry = bind(run_nodes, self._state, graph, counts)

        def replay(first: int, last: int) -> None:
            with self._lock:
                entry(first, last, 0, 0)

        return replay

    def run(self, function: Any, rows: int, *arguments: Any) -> None:
        """Run one kernel now, with a task for each row."""
        entry, packed = address(Variant.of(function, arguments)), array("q", words(arguments))
        with self._lock:
            # The node is its own list of counts.
            self._single[:] = entry, packed.buffer_info()[0], TOTAL, 1, 1, rows
            self._run_single(0, 1, 0, 0)


@cache
def thread_pool(threads: int) -> ThreadPool:
    return ThreadPool(threads)
