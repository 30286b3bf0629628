"""A Ray Serve application that builds the engine in its own code, as KubeRay's older samples do."""

from kvdash_inference.capacity.result import Notice
from kvdash_inference.manifests.nodes import Block, Key
from kvdash_inference.manifests.pods import SERVE, Container, key_words

ASSUMPTION = Notice(
    "application_assumed",
    "Its own Python code starts the engine. kvdash takes that to pass on the application's arguments "
    "and variables as their names say, and to set nothing else.",
)

_MODEL_VARIABLES = ("MODEL_ID", "MODEL_NAME", "MODEL_PATH", "MODEL")
_VARIABLES = {
    "TENSOR_PARALLELISM": "tensor_parallel_size",
    "TENSOR_PARALLEL_SIZE": "tensor_parallel_size",
    "PIPELINE_PARALLELISM": "pipeline_parallel_size",
    "PIPELINE_PARALLEL_SIZE": "pipeline_parallel_size",
    "MAX_MODEL_LEN": "max_model_len",
    "MAX_NUM_SEQS": "max_num_seqs",
    "MAX_NUM_BATCHED_TOKENS": "max_num_batched_tokens",
    "GPU_MEMORY_UTILIZATION": "gpu_memory_utilization",
    "DTYPE": "dtype",
    "KV_CACHE_DTYPE": "kv_cache_dtype",
    "QUANTIZATION": "quantization",
}


def engine_of(application: Block) -> Container | None:
    """None unless the application names both the usual engine and a model."""
    arguments, runtime = application.block("args"), application.block("runtime_env")
    variables = runtime.block("env_vars")
    packages = [*runtime.texts("pip"), *runtime.block("pip").texts("packages")]
    deployments = (each.text("name") for each in application.blocks("deployments"))
    names = (application.text("name"), application.text("import_path"), *deployments, *packages)
    model = arguments.text("model") or next(filter(None, map(variables.text, _MODEL_VARIABLES)), "")
    if not (model and any(SERVE[0] in name.lower() for name in names)):
        return None
    keys = {flag: Key(variables, name) for name, flag in _VARIABLES.items() if variables.text(name)}
    keys |= {name.replace("-", "_"): Key(arguments, name) for name in arguments if name != "model"}
    return Container(words=[*SERVE, model, *key_words(keys)], flag_keys=keys, packages=packages, takes_flags=False)
