# The sidecar for a KServe InferenceService in Standard (raw) mode, on the runtime kserve-vllmserver.
image:
  repository: registry.example.com/tracetap
patch:
  target: inferenceservice/llama3
  port: 8080
  enginePort: 8001
  # KServe puts these after the runtime's flags. They replace the service's own: repeat those here.
  args: [--port=8001, --enable-per-request-metrics, --enable-prompt-tokens-details]
  probes: [startupProbe, readinessProbe]
persistence:
  enabled: false
s3:
  url: s3://llm-captures/llama3
  existingSecret: capture-bucket
