"""The GPU tests and benchmarks, for a machine that has only torch, Triton, numba, transformers, pynvml and pytest."""
