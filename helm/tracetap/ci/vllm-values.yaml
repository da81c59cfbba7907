# vLLM on one GPU, with the sidecar in its pod.
image:
  repository: registry.example.com/tracetap
engine:
  kind: vllm
  image: vllm/vllm-openai:v0.33.0
  model: Qwen/Qwen3-8B
  gpus: 1
  args: [--max-model-len, "16384"]
  resources:
    requests: {cpu: 4, memory: 32Gi}
tolerations:
  - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
