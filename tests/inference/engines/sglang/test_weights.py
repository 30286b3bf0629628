"""The figures are those of the parameters that SGLang's own code creates."""

import pytest

from kvdash_inference.hardware.units import GIB
from tests.support.sglang_commands import V4_FLASH, V4_PRO, asked


@pytest.mark.parametrize(
    ("line", "gpu", "version", "gib"),
    [
        (f"{V4_PRO} --tp 8", "H200", "1.0.1", 102.50),
        (f"{V4_PRO} --tp 8", "H200", "0.5.17", 119.39),
        (f"{V4_PRO} --tp 8 --moe-runner-backend marlin", "H200", "0.5.17", 102.50),
        (f"{V4_FLASH} --tp 4 --moe-a2a-backend deepep", "H200", "1.0.1", 45.06),
        (f"{V4_PRO} --tp 8", "MI325X", "0.5.22", 109.87),
    ],
)
def test_deepseek_v4s_weights_follow_its_kernels(line, gpu, version, gib):
    assert asked(line, gpu, version).weights_bytes == pytest.approx(gib * GIB, rel=0.01)


def test_deepseek_v4_is_unknown_where_another_build_could_stop():
    line = f"{V4_PRO} --tp 8 --mem-fraction-static 0.88"
    assert "no version is named" in asked(line).summary
    assert asked(line, version="1.0.1").verdict == "fits"
    assert asked(f"{V4_FLASH} --tp 8").verdict == "fits"


def test_attention_that_a_checkpoint_leaves_unquantised_is_copied_at_its_full_size():
    line = "nvidia/GLM-5-NVFP4 --tp 8 --attn-dp-size 4 --ep-size 8 --speculative-algorithm EAGLE"
    assert asked(line, "H20").weights_bytes == pytest.approx(67.17 * GIB, rel=0.02)
