import pytest

from support.gpu import IS_INTERPRETED, quicken_interpreter


@pytest.fixture(scope="module", autouse=True)
def quick_interpreter():
    with pytest.MonkeyPatch.context() as patch:
        if IS_INTERPRETED:
            quicken_interpreter(patch)
        yield


def pytest_report_header():
    return f"Triton kernels run {'in the interpreter' if IS_INTERPRETED else 'on the GPU'}"
