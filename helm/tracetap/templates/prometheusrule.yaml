{{- if .Values.alerts.enabled }}
{{- /* The operator names a job after its Service. */}}
{{- $job := printf `job="%s-admin", namespace=%q` (include "tracetap.name" .) .Release.Namespace }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "tracetap.metadata" (list . "" .Values.alerts.labels) | nindent 2 }}
spec: {{- .Files.Get "files/alerts.yaml" | replace `job="tracetap"` $job | fromYaml | toYaml | nindent 2 }}
{{- end }}
