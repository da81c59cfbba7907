{{- /* The patch changes no probe or port of the engine's, so that upgrades by its owner meet no conflict. */}}
{{- define "tracetap.patch.engine" -}}
{{- with .Values.patch.args }}
args: {{ concat ($.Values.patch.existingArgs | default list) . | toStrings | toJson }}
{{- end }}
{{- with .Values.patch.env }}
env: {{ toJson . }}
{{- end }}
{{- with .Values.patch.readinessPath }}
readinessProbe:
  httpGet: {path: {{ quote . }}, port: {{ int $.Values.patch.port }}}
{{- end }}
lifecycle: {{- include "tracetap.engineLifecycle" . | nindent 2 }}
{{- end }}

{{- define "tracetap.patch.metadata" -}}
labels: {{- merge (include "tracetap.selector" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 2 }}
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

{{- define "tracetap.patch.undo" -}}
spec:
  template:
    metadata:
      labels: {tracetap: null}
      annotations: {checksum/tracetap: null}
    spec:
      initContainers:
        - {name: tracetap, $patch: delete}
      volumes:
        {{- range include "tracetap.volumes" . | fromYamlArray }}
        - {name: {{ quote .name }}, $patch: delete}
        {{- end }}
      containers:
        - name: {{ quote .Values.patch.container }}
          lifecycle: {preStop: null}
          {{- if .Values.patch.args }}
          args: {{ .Values.patch.existingArgs | default list | toStrings | toJson }}
          {{- end }}
          {{- with .Values.patch.env }}
          env:
            {{- range . }}
            - {name: {{ quote .name }}, $patch: delete}
            {{- end }}
          {{- end }}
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
  undo: |
    {{- include "tracetap.patch.undo" . | nindent 4 }}
      {{- end }}
{{- end }}
