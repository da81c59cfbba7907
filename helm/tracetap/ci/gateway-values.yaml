# A gateway in front of a Service that exists already.
image:
  repository: registry.example.com/tracetap
upstream: http://vllm:8000
