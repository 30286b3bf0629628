"""Element types, by the names that settings and results use."""

DTYPE_BYTES = {"float32": 4, "bfloat16": 2, "float16": 2, "fp8": 1, "fp8_e5m2": 1}

# Recurrent state sums over a whole request, so rounding it at every step would add up.
STATE_DTYPE = "float32"
