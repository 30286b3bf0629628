import pytest
import triton.language as tl
from triton.runtime import interpreter

from support.gpu import IS_INTERPRETED


@pytest.fixture(scope="module", autouse=True)
def quick_interpreter():
    """The interpreter patches the whole language anew at each call inside a kernel, which is most of its time."""
    with pytest.MonkeyPatch.context() as patch:
        if IS_INTERPRETED:
            interpreter._patch_lang(tl.sum.fn)
            patch.setattr(interpreter.InterpretedFunction, "__call__", lambda self, *a, **k: self.rewrite()(*a, **k))
        yield


def pytest_report_header():
    return f"Triton kernels run {'in the interpreter' if IS_INTERPRETED else 'on the GPU'}"
