"""Devices: NVML, the CPU, and the GPU catalogue."""
