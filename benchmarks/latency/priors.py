"""What each fitted constant is expected to be, and within what share. The fit starts from these."""

Prior = tuple[float, float]

DEFAULTS = "defaults"
"""The table of `Efficiency`'s own values. Every other one holds factors, by its `Factors.name`."""

_OLDER: dict[str, Prior] = dict.fromkeys(("kernel_s", "expert_kernel_s", "collective_s"), (1.15, 0.15))

PRIORS: dict[str, dict[str, Prior]] = {
    DEFAULTS: {
        "weight_bandwidth": (0.92, 0.03),
        "expert_bandwidth": (0.85, 0.06),
        "cache_bandwidth": (0.88, 0.06),
        "fp8_cache_bandwidth": (0.85, 0.2),
        "fp4_bandwidth": (0.85, 0.2),
        "unpacking_bandwidth": (0.85, 0.15),
        "dense_compute": (0.72, 0.1),
        "expert_compute": (0.55, 0.2),
        "attention_compute": (0.6, 0.15),
        "fp8_compute": (0.85, 0.15),
        "fp4_compute": (0.65, 0.2),
        "unpacking_compute": (0.7, 0.2),
        "block_compute": (0.8, 0.2),
        "quantized_expert_compute": (0.8, 0.3),
        "half_rate_width": (200, 0.5),
        "expert_imbalance": (0.2, 0.5),
        "scan_compute": (0.03, 0.8),
        "routing_spread": (0.95, 0.05),
        "kernel_s": (4e-6, 0.3),
        "expert_kernel_s": (4e-6, 0.3),
        "launch_s": (30e-6, 0.4),
        "expert_launch_s": (50e-6, 0.5),
        "state_launch_s": (80e-6, 0.5),
        "piece_s": (300e-6, 0.5),
        "collective_s": (6e-6, 0.4),
        "link_bandwidth": (0.6, 0.15),
        "step_s": (0.6e-3, 0.5),
        "sequence_s": (8e-6, 0.5),
        "prompt_step_s": (2e-3, 0.6),
        "sampling_s": (3e-6, 0.5),
        "request_s": (1e-3, 0.5),
        "tokenize_s": (1e-6, 0.5),
    },
    # Its peaks grew faster than what kernels reach, and Marlin does not use its new tensor cores.
    "Blackwell": {
        "weight_bandwidth": (0.9, 0.1),
        "expert_bandwidth": (0.9, 0.1),
        "fp8_cache_bandwidth": (1.2, 0.15),
        "unpacking_bandwidth": (0.8, 0.15),
        "dense_compute": (0.85, 0.15),
        "attention_compute": (0.8, 0.2),
        "unpacking_compute": (0.55, 0.25),
        "block_compute": (0.8, 0.2),
        "kernel_s": (1, 0.15),
        "launch_s": (1, 0.15),
        "link_bandwidth": (0.8, 0.2),
    },
    "CDNA": {
        "weight_bandwidth": (0.75, 0.15),
        "expert_bandwidth": (0.7, 0.2),
        "cache_bandwidth": (0.7, 0.2),
        "dense_compute": (0.7, 0.15),
        "expert_compute": (0.6, 0.3),
        "attention_compute": (0.5, 0.3),
        **dict.fromkeys(("kernel_s", "expert_kernel_s", "collective_s"), (1.3, 0.2)),
    },
    "older vLLM": _OLDER,
    # Model Runner V2 prepares a step's inputs on the device, and has a leaner sampler.
    "second runner": dict.fromkeys(("piece_s", "prompt_step_s", "sampling_s"), (0.6, 0.4)),
    "Triton attention": {"attention_compute": (0.5, 0.4), "cache_bandwidth": (0.85, 0.15)},
    "current SGLang": dict.fromkeys(("kernel_s", "launch_s", "expert_compute"), (1, 0.15)),
    "older SGLang": _OLDER,
    # It attends to MLA's latent in a prefill too, and scans a prompt token by token.
    "own engine": {
        **dict.fromkeys(("expert_bandwidth", "cache_bandwidth", "expert_compute", "attention_compute"), (1, 0.25)),
        **dict.fromkeys(("kernel_s", "expert_kernel_s", "launch_s"), (1, 0.25)),
        "expert_launch_s": (0.5, 0.5),
        "prompt_step_s": (0.5, 0.5),
        "latent_compute": (0.1, 1),
        "scan_compute": (0.2, 1),
    },
}
