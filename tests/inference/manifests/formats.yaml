# One server of each format, each with Qwen/Qwen3-8B at 8,192 tokens over two GPUs.
apiVersion: v1
kind: ConfigMap
metadata: {name: sizes}
data: {LENGTH: "8192", TP: "2"}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: from-config-map}
spec:
  template:
    spec:
      containers:
        - image: vllm/vllm-openai:v0.19.0
          envFrom: [{configMapRef: {name: sizes}}]
          args: ["--model", "Qwen/Qwen3-8B", "--max-model-len=$(LENGTH)", "-tp", "$(TP)"]
          resources: {limits: {nvidia.com/gpu: "2"}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: scripts}
data:
  start.sh: |
    #!/bin/bash
    # Don't start before the disk is there.
    LENGTH=8192
    ARGS=(
      "vllm" "serve" "Qwen/Qwen3-8B"
      "--max-model-len" "$LENGTH"
    )
    if [ -n "${LORA}" ]; then ARGS+=("--enable-lora"); fi
    ARGS+=("--tensor-parallel-size" "2")
    echo "Running ${ARGS[@]}"
    exec "${ARGS[@]}"
  server.yaml: |
    model: Qwen/Qwen3-8B
    max-model-len: 8192
    tensor-parallel-size: 2
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: mounted-script}
spec:
  template:
    spec:
      containers:
        - image: example.org/ours/llm:7
          command: [/scripts/start.sh]
          volumeMounts: [{name: scripts, mountPath: /scripts}]
          resources: {limits: {nvidia.com/gpu: 2}}
      volumes: [{name: scripts, configMap: {name: scripts}}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: config-file}
spec:
  template:
    spec:
      containers:
        - image: vllm/vllm-openai:v0.19.0
          args: [--config, /etc/llm/config.yaml]
          volumeMounts: [{name: config, mountPath: /etc/llm/config.yaml, subPath: server.yaml}]
          resources: {limits: {nvidia.com/gpu: 2}}
      volumes: [{name: config, configMap: {name: scripts}}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: two-nodes}
spec:
  replicas: 2
  template:
    spec:
      containers:
        - image: vllm/vllm-openai:v0.19.0
          command: [sh, -c]
          args:
            - |
              vllm serve Qwen/Qwen3-8B \
                --max-model-len 8192 \
                --nnodes 2 --node-rank ${HOSTNAME##*-} \
                --tensor-parallel-size 2
          resources: {limits: {nvidia.com/gpu: 1}}
---
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata: {name: leader-and-worker}
spec:
  leaderWorkerTemplate:
    size: 2
    workerTemplate:
      spec:
        containers:
          - image: vllm/vllm-openai:v0.19.0
            command: [bash, -c]
            args:
              - >
                exec vllm serve Qwen/Qwen3-8B
                --max-model-len 8192
                --tensor-parallel-size $(( LWS_GROUP_SIZE * 1 ))
            resources: {limits: {nvidia.com/gpu: 1}}
---
services:
  compose:
    image: vllm/vllm-openai:${TAG:-v0.19.0}
    command: --model Qwen/Qwen3-8B --max-model-len ${LENGTH:-8192} -tp 2
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: 2}
  cache:
    image: redis
---
servingEngineSpec:
  modelSpec:
    - name: production-stack
      repository: vllm/vllm-openai
      tag: v0.19.0
      modelURL: Qwen/Qwen3-8B
      requestGPU: 2
      vllmConfig:
        maxModelLen: 8192
        tensorParallelSize: 2
---
modelArtifacts:
  uri: pvc+hf://models/cache/Qwen/Qwen3-8B
decode:
  parallelism:
    tensor: 2
  containers:
    - image: ghcr.io/llm-d/llm-d-cuda:v0.4.0
      modelCommand: vllmServe
      args: [--max-model-len, "8192"]
prefill:
  create: false
---
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata: {name: inference-service}
spec:
  predictor:
    model:
      modelFormat: {name: huggingface}
      args:
        - --model_name=chat
        - --max_model_len=8192
        - --tensor_parallel_size=2
        - --return_probabilities
      storageUri: hf://Qwen/Qwen3-8B
      resources: {limits: {nvidia.com/gpu: 2}}
---
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata: {name: ours}
spec:
  containers:
    - image: vllm/vllm-openai:v0.19.0
      command: [python, -m, vllm.entrypoints.openai.api_server]
      args: [--model=/mnt/models, "--served-model-name={{.Name}}", --tensor-parallel-size=2]
---
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata: {name: own-runtime}
spec:
  predictor:
    model:
      runtime: ours
      args: [--max-model-len=8192]
      storageUri: hf://Qwen/Qwen3-8B
      resources: {limits: {nvidia.com/gpu: 2}}
---
apiVersion: serving.kserve.io/v1alpha2
kind: LLMInferenceServiceConfig
metadata: {name: base}
spec:
  model: {uri: "hf://Qwen/Qwen3-8B"}
  template:
    containers:
      - name: main
        resources: {limits: {nvidia.com/gpu: 2}}
---
apiVersion: serving.kserve.io/v1alpha2
kind: LLMInferenceService
metadata: {name: llm-inference-service}
spec:
  baseRefs: [{name: base}]
  parallelism: {tensor: 2}
  template:
    containers:
      - name: main
        env:
          - name: VLLM_ADDITIONAL_ARGS
            value: "--max-model-len 8192"
---
apiVersion: kubeai.org/v1
kind: Model
metadata: {name: kubeai}
spec:
  url: hf://Qwen/Qwen3-8B
  engine: VLLM
  args:
    - --max-model-len=8192
    - --tensor-parallel-size=2
  resourceProfile: nvidia-gpu-l4:2
---
apiVersion: ray.io/v1
kind: RayService
metadata: {name: ray-serve}
spec:
  serveConfigV2: |
    applications:
      - import_path: ray.serve.llm:build_openai_app
        args:
          llm_configs:
            - model_loading_config: {model_id: chat, model_source: Qwen/Qwen3-8B}
              engine_kwargs:
                max_model_len: 8192
                tensor_parallel_size: 2
  rayClusterConfig:
    headGroupSpec:
      template: {spec: {containers: [{image: "rayproject/ray-llm:2.52.0"}]}}
    workerGroupSpecs:
      - replicas: 1
        template:
          spec:
            containers:
              - image: rayproject/ray-llm:2.52.0
                resources: {limits: {nvidia.com/gpu: 8}}
---
apiVersion: orchestration.aibrix.ai/v1alpha1
kind: StormService
metadata: {name: storm}
spec:
  template:
    spec:
      roles:
        - name: routing
          template: {spec: {containers: [{image: "aibrix/sglang-router:v0.1.6", args: [--port, "80"]}]}}
        - name: decode
          template:
            spec:
              containers:
                - image: vllm/vllm-openai:v0.19.0
                  command: [sh, -c, "vllm serve Qwen/Qwen3-8B --max-model-len 8192 -tp 2"]
                  resources: {limits: {nvidia.com/gpu: 2}}
---
apiVersion: orchestration.aibrix.ai/v1alpha1
kind: RayClusterFleet
metadata: {name: ray-fleet}
spec:
  template:
    spec:
      headGroupSpec:
        template:
          spec:
            containers:
              - image: vllm/vllm-openai:v0.19.0
                command: [bash, -lc, --]
                args: ['ray start --head && eval "vllm serve Qwen/Qwen3-8B --max-model-len 8192 -tp 2"']
                resources: {limits: {nvidia.com/gpu: 1}}
      workerGroupSpecs:
        - replicas: 1
          template:
            spec:
              containers:
                - image: vllm/vllm-openai:v0.19.0
                  resources: {limits: {nvidia.com/gpu: 1}}
---
apiVersion: production-stack.vllm.ai/v1alpha1
kind: VLLMRuntime
metadata: {name: stack-operator}
spec:
  model:
    modelURL: Qwen/Qwen3-8B
    maxModelLen: 8192
  vllmConfig: {tensorParallelSize: 2, v1: true}
  deploymentConfig:
    resources: {gpu: "2"}
---
apiVersion: disaggregatedset.x-k8s.io/v1
kind: DisaggregatedSet
metadata: {name: disaggregated}
spec:
  roles:
    - name: prefill
      spec:
        leaderWorkerTemplate:
          workerTemplate:
            spec:
              containers:
                - command: [sh, -c]
                  args:
                    - vllm serve Qwen/Qwen3-8B -tp 2 --max-model-len $N --max-num-batched-tokens $N
                  env: [{name: N, value: "8192"}]
                  resources: {limits: {nvidia.com/gpu: 2}}
