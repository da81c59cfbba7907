apiVersion: v1
kind: ConfigMap
metadata: {{- include "tracetap.metadata" (list . "") | nindent 2 }}
data:
  config.yaml: |
    {{- include "tracetap.config" . | nindent 4 }}
