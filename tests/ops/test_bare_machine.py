import subprocess
from pathlib import Path

from support.bare import bare_python

# One process, because importing torch and transformers is most of the time. Collecting garbage only slows that.
SCRIPT = """
from importlib.util import find_spec
import gc
import pytest

gc.disable()
assert not any(map(find_spec, ["django", "pytest_django", "psutil", "starlette", "hypothesis", "kvdash_kernels"]))
assert pytest.main(["--collect-only", "-qq", "tests/ops/gpu"]) == 0

import sys
sys.path += ["inference", "kernels", "tests"]
from benchmarks.gpu import attention, chats, engine, lookup, shared_prefix, speed, transfers, weights
from support.gpu import quicken_interpreter

quicken_interpreter(pytest.MonkeyPatch())
for benchmark in (attention, weights, transfers, engine, speed, shared_prefix, lookup, chats):
    benchmark.main()
"""


def test_the_gpu_tests_collect_and_the_benchmarks_run_with_only_the_promised_packages(tmp_path):
    ended = subprocess.run(
        [bare_python(tmp_path), "-c", SCRIPT],
        cwd=Path(__file__).parents[2],
        env={"TRITON_INTERPRET": "1", "HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1", "HOME": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert ended.returncode == 0, ended.stdout + ended.stderr
    assert "Text that repeats, against no drafts" in ended.stdout
    assert ended.stdout.count("Not compared") == 3
