"""What a script does with a running kvdash: deploy, wait, send prompts and listen."""

import json
import os
from contextlib import contextmanager, suppress

import numpy as np
import psutil
from safetensors.numpy import save_file
from websockets.sync.client import connect

from support.server import PATIENCE_S, wait_until
from support.shapes import TINY

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
# SmolLM2 takes 360 KiB a block, so these 182 blocks hold 2,896 tokens of its 8,192.
CLAMPING = {"kv_cache_memory_bytes": 64 << 20, "cpu_offload_gb": 0.05}
# Long enough that an answer is still on its way when a test breaks something.
LONG_TOKENS = 200_000
ROOMY = {"kv_cache_memory_bytes": 128 << 20, "max_model_len": LONG_TOKENS}


def save_tiny_model(folder):
    """A checkpoint with no tokenizer, written without torch."""
    hidden, inner, random = TINY["hidden_size"], TINY["intermediate_size"], np.random.default_rng(0)
    layer = {f"self_attn.{name}_proj": (hidden, hidden) for name in "qkvo"}
    layer |= {"mlp.gate_proj": (inner, hidden), "mlp.up_proj": (inner, hidden), "mlp.down_proj": (hidden, inner)}
    layer |= dict.fromkeys(["input_layernorm", "post_attention_layernorm"], (hidden,))
    shapes = {
        f"model.layers.{n}.{name}": size for n in range(TINY["num_hidden_layers"]) for name, size in layer.items()
    }
    shapes |= dict.fromkeys(["model.embed_tokens", "lm_head"], (TINY["vocab_size"], hidden)) | {"model.norm": (hidden,)}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(TINY | {"max_position_embeddings": 2 * LONG_TOKENS}))
    tensors = {f"{name}.weight": random.normal(0, 0.1, size).astype(np.float32) for name, size in shapes.items()}
    save_file(tensors, folder / "model.safetensors")
    return folder


def without_torch(folder):
    """The environment variables under which importing torch fails."""
    (folder / "no-torch").mkdir()
    (folder / "no-torch" / "torch.py").write_text("raise ModuleNotFoundError('torch is not installed here')")
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(folder / "no-torch"), os.environ.get("PYTHONPATH")]))}


def deploy(client, name, model, settings, **fields):
    """Gives the deployment's address in the API."""
    body = {"name": name, "model": str(model), "settings": settings, **fields}
    return f"/api/v1/deployments/{client.post('/api/v1/deployments', json=body).raise_for_status().json()['id']}"


def read_until(client, path, condition):
    """The first answer of `path` that meets the condition. Errors are waited out."""
    seen = {}

    def look():
        response = client.get(path)
        seen.update(response.json())
        return response.is_success and condition(seen)

    try:
        wait_until(look, every_s=0.25)
    except AssertionError as error:
        raise AssertionError(f"{error}: {seen}") from None
    return seen


def serving(client, path, count=1, *, not_pid=None):
    """Its replicas, once there are just `count` and all run."""

    def is_settled(deployment):
        assert deployment["state"] not in ("refused", "stopped")
        replicas = deployment["replicas"]
        return len(replicas) == count and all(
            each["state"] == "running" and each["pid"] != not_pid for each in replicas
        )

    return read_until(client, path, is_settled)["replicas"]


def complete(client, name, prompt=(1, 2, 3), max_tokens=4):
    body = {"model": name, "prompt": list(prompt), "max_tokens": max_tokens, "ignore_eos": True}
    return client.post("/v1/completions", json=body)


@contextmanager
def answer_under_way(client, name, max_tokens=LONG_TOKENS - 3):
    """Entered at the first token. Gives a function that reads to the end and returns the last event."""
    body = {"model": name, "prompt": [1, 2, 3], "max_tokens": max_tokens, "ignore_eos": True, "return_token_ids": True}
    streamed = {"stream": True, "stream_options": {"include_usage": True}}
    with client.stream("POST", "/v1/completions", json=body | streamed) as response:
        events = (line[6:] for line in response.raise_for_status().iter_lines() if line.startswith("data: {"))
        next(events)
        yield lambda: json.loads([*events][-1])


def live(client, query="", **options):
    """The websocket, with the client's token."""
    url = str(client.base_url.copy_with(scheme="ws").join(f"/ws/live{query}"))
    headers = {"Authorization": client.headers["Authorization"]}
    return connect(url, additional_headers=headers, open_timeout=PATIENCE_S, max_queue=None, proxy=None, **options)


def next_frame(socket, kind, condition=lambda frame: True):
    def receive():
        frame = json.loads(socket.recv(timeout=PATIENCE_S))
        return frame["type"] == kind and condition(frame) and frame

    return wait_until(receive, every_s=0)


def engine_pids(home):
    """Every engine process that was started from this home, or from one inside it."""
    pids = set()
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            is_engine = "kvdash_inference.engine" in process.cmdline()
            if is_engine and process.environ().get("KVDASH_HOME", "").startswith(str(home)):
                pids.add(process.pid)
    return pids
