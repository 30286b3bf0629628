"""The processor that kernels are made for: the host's, or that of numba's variables."""

from llvmlite import binding
from numba import config
from numba.core.codegen import get_host_cpu_features

TRIPLE = binding.get_process_triple()
CPU = config.CPU_NAME or binding.get_host_cpu_name()
FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
_enabled = {feature[1:] for feature in FEATURES.split(",") if feature.startswith("+")}

X86 = TRIPLE.startswith("x86")
AVX512 = "avx512bw" in _enabled
BF16_DOT = AVX512 and "avx512bf16" in _enabled
INTEGER_DOT = "avx2" in _enabled
HALF_FLOATS = "f16c" in _enabled or TRIPLE.startswith(("aarch64", "arm64"))

# A tile of a product is TILE_ROWS by two strips of LANES, so that its sums stay in registers: 16 of
# AVX-512's 32, 12 of AVX2's 16, or 24 of Arm's 32, where LLVM splits each strip in two.
LANES = 16 if AVX512 else 8
TILE_ROWS = 8 if AVX512 else 6
WIDTH = 2 * LANES
# With narrow strips, a lone row's two sums wait on their multiplications longer than on memory. So
# a float32 sum is formed in two halves, which a short tile can work on at once.
HALVED = not AVX512
