"""SGLang's command line."""

from kvdash_inference.commands.flags import Option, Spelling
from kvdash_inference.commands.syntax import Syntax

_PUBLIC = """
    host port tool_call_parser reasoning_parser dp_size ep_size speculative_algorithm
    speculative_draft_model_path
"""

_SYNTAX = Syntax(
    program=("python", "-m", "sglang.launch_server", "--model-path"),
    spellings={
        "max_model_len": Spelling("context_length", words={"auto": None}),
        "mem_fraction_static": Spelling("mem_fraction_static"),
        "tensor_parallel_size": Spelling("tp_size"),
        "pipeline_parallel_size": Spelling("pp_size"),
        "dtype": Spelling("dtype"),
        "kv_cache_dtype": Spelling("kv_cache_dtype", words={"fp8": "fp8_e4m3"}),
        "quantization": Spelling("quantization"),
        "block_size": Spelling("page_size"),
        "max_num_seqs": Spelling("max_running_requests"),
        "max_num_batched_tokens": Spelling("chunked_prefill_size"),
        "enable_prefix_caching": Spelling(None, off="disable_radix_cache"),
        "enforce_eager": Spelling("disable_cuda_graph"),
        "cpu_offload_gb": Spelling("cpu_offload_gb"),
        "revision": Spelling("revision"),
        "trust_remote_code": Spelling("trust_remote_code"),
    },
    options={
        **dict.fromkeys(_PUBLIC.split(), Option(is_public=True)),
        "enable_dp_attention": Option(0),
    },
    aliases={"model_path": "model"},
)


def find_syntax(version: str | None) -> Syntax:
    return _SYNTAX
