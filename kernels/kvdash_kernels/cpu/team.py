"""The threads that run a tape.

The caller leads. For each instruction it deals every thread a contiguous share of the tasks, and a thread that has
finished its own takes from the others'. It waits for tasks and never for threads, so a helper that is asleep, or has
lost its core to another process, costs no more than the task that it holds. Nobody spins for long.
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
from kvdash_kernels.cpu.system import address_of, enter, exchange, fetch_add, pause, peek, read, usleep, write
from kvdash_kernels.cpu.views import View, at

# The columns of a tape. An instruction has `counts[COUNT]` rows, taken ROWS at a time, each in COLUMNS tasks.
ENTRY, WORDS, COUNT, ROWS, COLUMNS = range(5)
# The rows of a board, a cache line each. A share is its last task and its next, in the two halves of one word.
JOB, DONE, SLEEPERS, SPARE, SHARES = range(5)
TOTAL = COLUMNS + 1
HALF = 32
NEXT = (1 << HALF) - 1
SPINS = 4096  # about 0.1 ms
NAP_MICROSECONDS = 20


class Crew(NamedTuple):
    board: View
    threads: int
    bell: int  # the two ends of the pipe that helpers sleep on
    rope: int


@kernel
def _has_tasks(board: View, owner: int) -> bool:
    share = peek(board, SHARES + owner)
    return share & NEXT < share >> HALF


@kernel
def _work(crew: Crew, thread: int) -> None:
    board, done = crew.board, 0
    for turn in range(crew.threads):
        owner = (thread + turn) % crew.threads
        while _has_tasks(board, owner):
            share = fetch_add(board, SHARES + owner, 1)
            if share & NEXT < share >> HALF:
                # Only now is the job certain to stay: the leader cannot go on before this task is reported.
                job = at(board, JOB, 0)
                block, column = divmod(share & NEXT, job[COLUMNS])
                first = block * job[ROWS]
                enter(job[ENTRY], job[WORDS], first, min(first + job[ROWS], job[TOTAL]), column, thread)
                done += 1
    if done:
        fetch_add(board, DONE, done)


@kernel
def lead(task: Task, crew: Crew, tape: View, counts: View) -> None:
    """Run the instructions from `task.first` to `task.last`."""
    board = crew.board
    for index in range(task.first, task.last):
        job = at(tape, index, 0)
        rows = counts[job[COUNT]]
        tasks = (rows + job[ROWS] - 1) // job[ROWS] * job[COLUMNS]
        if tasks == 1:
            enter(job[ENTRY], job[WORDS], 0, rows, 0, 0)
        if tasks <= 1:
            continue
        for field in range(TOTAL):
            board[JOB, field] = job[field]
        board[JOB, TOTAL] = rows
        board[DONE, 0] = 0
        for owner in range(crew.threads):
            exchange(board, SHARES + owner, tasks * (owner + 1) // crew.threads << HALF | tasks * owner // crew.threads)
        if peek(board, SLEEPERS):
            write(crew.rope, address_of(at(board, SPARE, 0)), exchange(board, SLEEPERS, 0))
        _work(crew, 0)
        spins = 0
        while peek(board, DONE) < tasks:
            spins += 1
            pause()
            if spins > SPINS:
                # An idle core lets the system move the late helper onto it.
                usleep(NAP_MICROSECONDS)


@kernel
def assist(task: Task, crew: Crew) -> None:
    spins = 0
    while True:
        spins += 1
        pause()
        if _has_tasks(crew.board, task.thread):
            _work(crew, task.thread)
            spins = 0
        elif spins > SPINS:
            fetch_add(crew.board, SLEEPERS, 1)
            read(crew.bell, address_of(at(crew.board, SPARE, 0)), 1)
            spins = 0


class Team:
    def __init__(self, threads: int) -> None:
        self._crew = Crew(torch.zeros(SHARES + threads, 16, dtype=torch.int64), threads, *os.pipe())
        self._leading = threading.Lock()
        lone = torch.zeros(1, TOTAL + 1, dtype=torch.int64)
        self._lone, self._lead_lone = lone.numpy()[0], bind(lead, self._crew, lone, lone)
        for thread in range(1, threads):
            task = Task(0, 0, 0, thread)
            threading.Thread(target=bind(assist, self._crew), args=task, name="kernels", daemon=True).start()

    def player(self, tape: Tensor, counts: Tensor) -> Callable[[int, int], None]:
        """A function that runs a range of the tape's instructions."""
        entry = bind(lead, self._crew, tape, counts)

        def play(first: int, last: int) -> None:
            with self._leading:
                entry(first, last, 0, 0)

        return play

    def run(self, function: Any, rows: int, *arguments: Any) -> None:
        """Run one kernel now, with a task for each row."""
        entry, packed = address(Variant.of(function, arguments)), array("q", words(arguments))
        with self._leading:
            # The instruction is its own list of counts.
            self._lone[:] = entry, packed.buffer_info()[0], TOTAL, 1, 1, rows
            self._lead_lone(0, 1, 0, 0)


@cache
def team(threads: int) -> Team:
    return Team(threads)
