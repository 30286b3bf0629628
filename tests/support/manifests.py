"""Small manifests to build tests from."""

import json
from textwrap import dedent, indent

from kvdash_inference.manifests.nodes import Source
from kvdash_inference.manifests.reading import read_manifest

MODEL = "Qwen/Qwen3-8B"
IMAGE = "vllm/vllm-openai:v0.19.0"


def deployment(flags="", *, name="chat", model=MODEL, gpus=1, card="NVIDIA-L40S", image=IMAGE, replicas=1):
    """Its model is on line 14, and each flag on a line after that."""
    arguments = "".join(f"\n        - {word}" for word in (model, *flags.split()))
    selector = f"\n      nodeSelector:\n        nvidia.com/gpu.product: {card}" if card else ""
    return f"""\
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {json.dumps(name)}
spec:
  replicas: {replicas}
  template:
    spec:
      containers:
      - name: server
        image: {image}
        command: [vllm, serve]
        args:{arguments}
        resources:
          limits:
            nvidia.com/gpu: {gpus}{selector}
---
"""


def with_container(container, pod="", kind="Deployment", replicas=1):
    """`container` and `pod` are YAML for their further keys."""
    head = f"kind: {kind}\nmetadata: {{name: chat}}\nspec:\n  replicas: {replicas}\n  template:\n    spec:\n"
    body = "containers:\n- name: server\n" + indent(dedent(container).strip("\n"), "  ") + "\n" + dedent(pod)
    return head + indent(body, " " * 6) + "\n---\n"


def with_script(script, more=""):
    lines = indent(dedent(script).strip("\n"), "  ")
    return with_container(f"image: {IMAGE}\ncommand: [bash, -e, -c]\nargs:\n- |\n{lines}\n{dedent(more)}")


def service(name, flags="", *, devices='device_ids: ["0"]', model="Qwen/Qwen3-4B", more=""):
    """One of a compose file's `services:`."""
    return f"""
  {name}:
    image: {IMAGE}
    command: {model} --max-model-len 4096 {flags}
    deploy: {{resources: {{reservations: {{devices: [{{driver: nvidia, {devices}}}]}}}}}}
    {more}"""


def manifest(text, **beside):
    """`beside` are further files, with `_` for the dots of their names."""
    files = {name.replace("_", "."): dedent(content) for name, content in beside.items()}
    return read_manifest(
        [Source.of("llm.yaml", dedent(text))], lambda name: Source.of(name, files[name]) if name in files else None
    )


def only_server(text, **beside):
    [server] = manifest(text, **beside).servers
    return server
