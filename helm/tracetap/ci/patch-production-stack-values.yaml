# The sidecar for a model of vLLM's production stack: here the model `llama3` of the release `vllm`.
image:
  repository: registry.example.com/tracetap
patch:
  target: deployment/vllm-llama3-deployment-vllm
  container: vllm
  port: 8000
  enginePort: 8001
  # That chart writes all its flags in `command`. These follow them, and the last --port wins.
  args: [--port, "8001", --enable-per-request-metrics, --enable-prompt-tokens-details]
persistence:
  enabled: false
s3:
  url: s3://llm-captures/llama3
  existingSecret: capture-bucket
