{{- /* What the engine's container needs: to leave its port, be probed on the new one, and wait for streams. */}}
{{- define "tracetap.patch.engine" -}}
{{- with .Values.patch.args }}
args: {{ toStrings . | toJson }}
{{- end }}
{{- with .Values.patch.env }}
env: {{ toJson . }}
{{- end }}
{{- range .Values.patch.probes }}
{{ . }}:
  httpGet: {path: {{ quote $.Values.patch.healthPath }}, port: {{ int $.Values.patch.enginePort }}}
{{- end }}
lifecycle: {{- include "tracetap.engineLifecycle" . | nindent 2 }}
{{- end }}

{{- define "tracetap.patch.metadata" -}}
labels: {{- merge (include "tracetap.selector" . | fromYaml) .Values.podLabels | toYaml | nindent 2 }}
annotations: {{- include "tracetap.podAnnotations" . | nindent 2 }}
{{- end }}

{{- define "tracetap.patch.pod" -}}
terminationGracePeriodSeconds: {{ include "tracetap.graceSeconds" . }}
{{- with .Values.imagePullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
initContainers:
  - {{ include "tracetap.sidecar" . | indent 4 | trim }}
volumes: {{- include "tracetap.volumes" . | nindent 2 }}
{{- end }}

{{- if .Values.patch.target }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "tracetap.metadata" (list . "-patch") | nindent 2 }}
data:
  patch: |
    spec:
      {{- if hasPrefix "inferenceservice/" .Values.patch.target }}
      predictor:
        {{- include "tracetap.patch.metadata" . | nindent 8 }}
        {{- include "tracetap.patch.pod" . | nindent 8 }}
        model: {{- include "tracetap.patch.engine" . | trim | nindent 10 }}
      {{- else }}
      template:
        metadata: {{- include "tracetap.patch.metadata" . | nindent 10 }}
        spec:
          {{- include "tracetap.patch.pod" . | nindent 10 }}
          containers:
            - name: {{ quote .Values.patch.container }}
              {{- include "tracetap.patch.engine" . | trim | nindent 14 }}
      {{- end }}
{{- end }}
