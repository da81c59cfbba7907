# llama.cpp on a CPU, with the sidecar in its pod: enough for a laptop's cluster.
image:
  repository: registry.example.com/tracetap
engine:
  kind: llamacpp
  image: ghcr.io/ggml-org/llama.cpp:server
  model: HuggingFaceTB/SmolLM2-360M-Instruct-GGUF:Q8_0
  args: [--parallel, "4", --ctx-size, "8192"]
  resources:
    requests: {cpu: 1, memory: 1Gi}
