"""Lines from what lies under every engine: Python, PyTorch, the driver and the Hugging Face Hub."""

from kvdash_inference.logs.lines import Line


def _failures(cause: str, *templates: str, fatal: bool = True, tag: str | None = None) -> tuple[Line, ...]:
    return tuple(Line(template, cause=cause, fatal=fatal, tag=tag) for template in templates)


LINES = (
    *_failures(
        "out_of_memory",
        "CUDA out of memory[. Tried to allocate {allocation_gib}|]",
        "[CUDA|HIP] error: out of memory",
        "CUDA_ERROR_OUT_OF_MEMORY",
        "Cuda failure ['out of memory'|2 'out of memory']",
        "torch.OutOfMemoryError",
        "CUBLAS_STATUS_ALLOC_FAILED",
    ),
    *_failures("out_of_memory", "HIP out of memory. Tried to allocate [{allocation_gib}|]", tag="rocm"),
    Line("has a total capac[i|]ty of {gpu_total_gib} of which {free_at_failure_gib} is free", is_searched=False),
    Line("{gpu_total_gib} total capacity; {torch_gib} already allocated; {free_at_failure_gib} free"),
    Line("non-PyTorch memory, this process has {process_gib} memory in use"),
    Line("Of the allocated memory {torch_gib} is allocated by PyTorch"),
    Line("and {unallocated_gib} is reserved by PyTorch but unallocated"),
    *_failures(
        "host_out_of_memory",
        "DefaultCPUAllocator: [can't allocate|not enough] memory",
        "Cannot allocate memory",
        "killed due to the node running low on memory",
        "Out of memory: Killed process",
        "has been killed by the OOM killer",
        fatal=False,
    ),
    *(
        Line(template, cause="host_out_of_memory", fatal=False, is_searched=False)
        for template in ("[Reason|Status]: OOMKilled", "OOMKilled: true", "Detected {_count} oom[_|-]kill event")
    ),
    *_failures(
        "quantization_mismatch",
        "Cannot find the config file for",
        fatal=False,
        tag="not_quantised",
    ),
    *_failures(
        "quantization_mismatch",
        "does not match the quantization method specified",
        fatal=False,
        tag="quantised_otherwise",
    ),
    *_failures("quantization_mismatch", "Unknown quantization method", fatal=False),
    *_failures(
        "no_visible_device",
        "No CUDA GPUs are available",
        "Found no NVIDIA driver on your system",
        "no CUDA-capable device is detected",
        "CUDA driver version is insufficient",
        "The NVIDIA driver on your system is too old",
        "could not select device driver",
        "Torch not compiled with CUDA enabled",
        "libcuda.so.1: cannot open shared object file",
        "get_device_capability(...'NoneType' object is not [subscriptable|iterable]",
        fatal=False,
    ),
    *_failures("parallel_size_invalid", "CUDA error: invalid device ordinal", tag="too_few_devices"),
    *_failures("parallel_size_invalid", "{undivided} is not divisible by {_size}", fatal=False),
    *_failures(
        "length_over_model_limit",
        "is greater than the derived [max_model_len|context_length] ([max_position_embeddings|n_positions|seq_length"
        "|max_seq_len|max_sequence_length|model_max_length|]={model_limit_tokens}",
        "is greater than the derived [max_model_len|context_length]",
        fatal=False,
    ),
    *_failures(
        "model_not_loaded",
        "Cannot access gated repo",
        "You are trying to access a gated repo",
        "enable access to public gated repositories",
        "Client Error: [Unauthorized|Forbidden] for url: https://huggingface",
        fatal=False,
        tag="access_denied",
    ),
    *_failures(
        "model_not_loaded",
        "We couldn't connect to ...to load",
        "cannot find the requested files in the local cache",
        "Cannot find an appropriate cached snapshot folder",
        "host='huggingface.co', port=443): Max retries exceeded",
        fatal=False,
        tag="hub_unreachable",
    ),
    *_failures(
        "model_not_loaded",
        "is not a local folder and is not a valid model identifier",
        "Repository Not Found for url",
        "Repo id must be in the form",
        "Invalid repository ID or local directory specified",
        "does not appear to have a file named",
        "Can't load the configuration of",
        "Cannot find any model weights with",
        "Error while deserializing header",
        fatal=False,
        tag="files_missing",
    ),
    *_failures(
        "model_not_loaded",
        "Transformers does not recognize this architecture",
        "Model architectures ...[are not supported for now|failed to be inspected]",
        fatal=False,
        tag="architecture_unknown",
    ),
    *_failures(
        "model_not_loaded",
        "contains custom code which must be executed",
        "requires you to execute the configuration file",
        fatal=False,
        tag="needs_remote_code",
    ),
    *_failures("other", "error: unrecognized arguments", "error: argument ...invalid [choice|int]", tag="bad_flag"),
    *_failures("other", "Error while creating shared memory segment", fatal=False, tag="no_shared_memory"),
    *_failures("other", "Address already in use", fatal=False, tag="port_taken"),
    *_failures("other", "bfloat16 is not supported for quantization method", tag="needs_float16"),
    *(
        Line(template, cause="other", fatal=False, tag="crashed", is_searched=False)
        for template in ("(core dumped)", "Segmentation fault", "Fatal Python error")
    ),
    *_failures("other", "Traceback (most recent call last)", fatal=False),
    Line("device_name={gpu}"),
    Line("Application startup complete", tag="http_ready"),
    Line("Uvicorn running on http", tag="http_ready"),
    Line("Loading [safetensors|pt|] checkpoint shards", stage="loading"),
    Line("Capturing CUDA graph[s| shapes]", stage="graphs"),
)
