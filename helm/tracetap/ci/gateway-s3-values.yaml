# A gateway without volumes that uploads to S3, with everything optional that needs no operator.
image:
  repository: registry.example.com/tracetap
upstream: http://vllm:8000
persistence:
  enabled: false
s3:
  url: s3://llm-captures/production
  region: eu-west-1
  existingSecret: capture-bucket
otlp:
  endpoint: http://collector.monitoring:4318
config:
  content: none
networkPolicy:
  enabled: true
  monitors:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}
podDisruptionBudget:
  enabled: true
