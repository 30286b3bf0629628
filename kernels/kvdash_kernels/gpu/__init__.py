"""The Triton back end, for NVIDIA cards of capability 8.0 and up."""
