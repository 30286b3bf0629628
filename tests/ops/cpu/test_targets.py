"""The target is fixed when the kernels are imported, so each one runs some of their tests in a process of its own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from kvdash_kernels.cpu import target

TESTS = [
    "test_formats.py",
    "test_operations.py::test_bfloat16_is_near_the_reference[attention-False]",
    "test_operations.py::test_bfloat16_is_near_the_reference[attention with odd sizes-False]",
    "test_operations.py::test_chunking_and_batching_do_not_change_one_bit[attention]",
    "test_operations.py::test_int8_weights_of_one_sign_do_not_overflow_a_sum",
    "test_quantised.py::test_bfloat16_is_near_the_dequantised_weights_and_no_batch_changes_one_bit[int4]",
]


@pytest.mark.parametrize(("name", "features"), [("haswell", "+avx2,+fma,+f16c"), ("generic", "")])
def test_kernels_are_right_on_other_processors(name, features):
    if not set(filter(None, features.split(","))) <= set(target.FEATURES.split(",")):
        pytest.skip(f"this processor cannot run code for {name}")
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:django", "-p", "no:cacheprovider", *TESTS],
        cwd=Path(__file__).parent,
        env=os.environ | {"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": features},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
