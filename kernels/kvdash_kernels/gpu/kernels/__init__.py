"""Triton kernels, each beside its launcher. Arithmetic is float32 outside matrix products.

A number that changes from step to step is never specialised on, so that nothing is compiled while
serving. Results go to new tensors: Triton may give one element to several warps, and one could read
what another has just written.
"""
