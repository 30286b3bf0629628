"""Every operation as numba kernels, recorded once and replayed by one compiled call a step."""
