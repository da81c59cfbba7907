apiVersion: v1
kind: ConfigMap
metadata: {{- include "tracetap.metadata" (list . "") | nindent 2 }}
data:
  config.yaml: |
    {{- include "tracetap.config" . | nindent 4 }}
---
{{- /* For commands run with `kubectl exec`, and for the web app. The sidecar reads these from its config. */}}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "tracetap.metadata" (list . "-env") | nindent 2 }}
data: {{ include "tracetap.s3Variables" . }}
