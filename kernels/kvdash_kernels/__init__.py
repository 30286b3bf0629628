"""The fused operations that models are written in: tensors in, tensors out."""
