# The sidecar for a KServe InferenceService in Standard (raw) mode, on the runtime kserve-vllmserver.
image:
  repository: registry.example.com/tracetap
patch:
  target: inferenceservice/llama3
  port: 8080
  enginePort: 8001
  # KServe puts these after the runtime's flags. Repeat the service's own in `existingArgs`.
  args: [--port=8001, --enable-per-request-metrics, --enable-prompt-tokens-details]
  readinessPath: /v1/models
persistence:
  enabled: false
s3:
  url: s3://llm-captures/llama3
  existingSecret: capture-bucket
