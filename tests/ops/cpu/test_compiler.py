import pytest
import torch

from kvdash_kernels.cpu import compiler
from kvdash_kernels.cpu.tape import Count, Tape, Work
from kvdash_kernels.cpu.team import team


def number_rows(task, out):
    for row in range(task.first, task.last):
        out[row] = row


@pytest.fixture
def start(monkeypatch):
    """Records and plays a tape as a new process would, with this folder of kernels. Gives the progress reported."""
    team(1).player(torch.zeros(1, 5, dtype=torch.int64), Tape(1).counts)

    def start(folder):
        monkeypatch.setattr(compiler, "_cache_folder", lambda: folder)
        tape, out, reports = Tape(1), torch.zeros(20), []
        tape.add(compiler.kernel(number_rows), Work(), out)
        tape.counts[Count.TOKENS] = len(out)
        [play] = tape.finish(lambda *report: reports.append(report))
        play()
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
