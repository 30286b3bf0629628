"""TensorRT-LLM's command line."""

from kvdash_inference.commands.flags import Spelling
from kvdash_inference.commands.syntax import Syntax

_SYNTAX = Syntax(
    program=("trtllm-serve",),
    spellings={
        "max_model_len": Spelling("max_seq_len", words={"auto": None}),
        "kv_cache_free_gpu_mem_fraction": Spelling("kv_cache_free_gpu_memory_fraction"),
        "tensor_parallel_size": Spelling("tp_size"),
        "pipeline_parallel_size": Spelling("pp_size"),
        "max_num_seqs": Spelling("max_batch_size"),
        "max_num_batched_tokens": Spelling("max_num_tokens"),
        "trust_remote_code": Spelling("trust_remote_code"),
    },
    separator="_",
)


def find_syntax(version: str | None) -> Syntax:
    return _SYNTAX
