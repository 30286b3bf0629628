import pytest
import torch

from kvdash_kernels.cpu import compiler
from kvdash_kernels.cpu.graph import Count, KernelGraph, TaskGrid
from kvdash_kernels.cpu.thread_pool import thread_pool


def number_rows(task, out):
    for row in range(task.first, task.last):
        out[row] = row


@pytest.fixture
def start(monkeypatch):
    """Records and plays a graph as a new process would, with this folder of kernels. Gives the progress reported."""
    thread_pool(1).runner(torch.zeros(1, 5, dtype=torch.int64), KernelGraph(1).counts)

    def start(folder):
        monkeypatch.setattr(compiler, "_cache_folder", lambda: folder)
        graph, out, reports = KernelGraph(1), torch.zeros(20), []
        graph.add(compiler.kernel(number_rows), TaskGrid(), out)
        graph.counts[Count.TOKENS] = len(out)
        [replay] = graph.finish(lambda *report: reports.append(report))
        replay()
        assert out.tolist() == list(range(20))
        return reports

    return start


def test_a_cold_start_shows_progress_and_a_warm_one_compiles_nothing(start, tmp_path, monkeypatch):
    assert start(tmp_path) == [(0, 1), (1, 1)]
    monkeypatch.delattr(compiler, "_compile")
    assert start(tmp_path) == []


def test_kernels_run_where_they_cannot_be_kept(start, tmp_path):
    (tmp_path / "file").touch()
    assert start(tmp_path / "file" / "kernels") == [(0, 1), (1, 1)]
