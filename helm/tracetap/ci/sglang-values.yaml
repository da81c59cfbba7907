# SGLang on one GPU, with the sidecar in its pod. Its timings arrive as spans, so the image needs
# SGLang's `tracing` extra.
image:
  repository: registry.example.com/tracetap
engine:
  kind: sglang
  image: lmsysorg/sglang:v1.0.1
  model: Qwen/Qwen3-8B
  gpus: 1
  resources:
    requests: {cpu: 4, memory: 32Gi}
tolerations:
  - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
