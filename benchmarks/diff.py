"""`kvdash diff` of 50 servers from cold, with the old file beside it, and the same through the REST API."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.report import median_s, show

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.server import KVDASH, running

MODELS = ("Qwen/Qwen3-8B", "Qwen/Qwen3-14B", "google/gemma-3-12b-it", "openai/gpt-oss-20b", "microsoft/phi-4")
CARDS = ("NVIDIA-L40S", "NVIDIA-H100-80GB-HBM3", "NVIDIA-A100-SXM4-80GB")
# As a chart renders it: about 80 lines a server, most of which a diff has no use for.
SERVER = """\
apiVersion: v1
kind: Service
metadata:
  name: {name}
  labels: {{app: {name}, team: serving, chart: llm-1.2.3}}
spec:
  selector: {{app: {name}}}
  ports:
    - {{name: http, port: 80, targetPort: 8000, protocol: TCP}}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {name}
  labels: {{app: {name}, team: serving, chart: llm-1.2.3}}
spec:
  replicas: 2
  selector:
    matchLabels: {{app: {name}}}
  template:
    metadata:
      labels: {{app: {name}, team: serving, chart: llm-1.2.3}}
    spec:
      nodeSelector:
        nvidia.com/gpu.product: {card}
      tolerations:
        - {{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}}
      containers:
        - name: server
          image: vllm/vllm-openai:v0.19.0
          command: [/bin/sh, -c]
          args:
            - |
              vllm serve {model} \\
                --port 8000 \\
                --max-model-len {length} \\
                --gpu-memory-utilization {utilization}
          env:
{variables}
          resources:
            requests: {{cpu: "8", memory: 32Gi, nvidia.com/gpu: 1}}
            limits: {{cpu: "8", memory: 32Gi, nvidia.com/gpu: 1}}
          readinessProbe:
            httpGet: {{path: /health, port: 8000}}
            initialDelaySeconds: 60
            periodSeconds: 10
          volumeMounts:
            - {{name: shm, mountPath: /dev/shm}}
      volumes:
        - name: shm
          emptyDir: {{medium: Memory}}
---
"""
VARIABLES = "\n".join(f"            - name: SETTING_{number}\n              value: 'on'" for number in range(14))


def manifest(count: int, *, changed: int = 0, refused: int = 0) -> str:
    """No two of its servers are alike. The first are given another context, and the last too little memory."""
    return "".join(
        SERVER.format(
            name=f"llm-{number}",
            model=MODELS[number % len(MODELS)],
            card=CARDS[number % len(CARDS)],
            length=(4096 if number < changed else 8192) + number,
            utilization=0.15 if number >= count - refused else 0.9,
            variables=VARIABLES,
        )
        for number in range(count)
    )


def time_command(name: str, folder: Path, count: int, at_most: float | None, **change: int) -> None:
    (folder / "old.yaml").write_text(manifest(count))
    (folder / "new.yaml").write_text(manifest(count, **change))

    def run() -> None:
        line = [KVDASH, "diff", "new.yaml", "--from", "old.yaml", "--json"]
        servers = json.loads(subprocess.run(line, cwd=folder, capture_output=True, check=False).stdout)["servers"]
        edited = [each for each in servers if any(remedy["edits"] for remedy in each["remedies"])]
        assert (len(servers), len(edited)) == (count, change.get("refused", 0))

    show(f"kvdash diff, {count:,} servers: {name}", median_s(run, repeats=5), "s", at_most=at_most)


def time_api(home: Path) -> None:
    body = {"manifest": manifest(50, changed=5, refused=2), "from": manifest(50)}
    with running(home, "web") as server, server.client("viewer") as client:
        seconds = median_s(lambda: client.post("/api/v1/diffs", json=body).raise_for_status(), repeats=5)
    show("POST /api/v1/diffs, 50 servers: 5 changed, 2 refused", seconds, "s", at_most=1)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        time_command("5 changed, 2 refused", folder, 50, 1, changed=5, refused=2)
        time_command("all changed", folder, 50, 1, changed=50)
        time_command("all refused", folder, 50, 1, refused=50)
        time_command("50 changed, 20 refused", folder, 500, None, changed=50, refused=20)
        time_api(folder / "home")


if __name__ == "__main__":
    main()
