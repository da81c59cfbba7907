{{/* A StatefulSet's name may have 52 characters, and "-admin" must fit too. */}}
{{- define "tracetap.name" -}}
{{- $name := ternary .Release.Name (printf "%s-tracetap" .Release.Name) (contains "tracetap" .Release.Name) }}
{{- .Values.fullnameOverride | default $name | replace "." "-" | trunc 52 | trimSuffix "-" }}
{{- end }}

{{/* One label of our own, since a patched pod already has its owner's app.kubernetes.io labels. */}}
{{- define "tracetap.selector" -}}
tracetap: {{ include "tracetap.name" . | quote }}
{{- end }}

{{/* Nothing here changes with the version: a StatefulSet's claim template cannot be edited. */}}
{{- define "tracetap.stableLabels" -}}
app.kubernetes.io/name: tracetap
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "tracetap.labels" -}}
{{ include "tracetap.stableLabels" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end }}

{{/* Takes (list . NAME_SUFFIX) and optionally more labels. */}}
{{- define "tracetap.metadata" -}}
{{- $root := first . -}}
name: {{ include "tracetap.name" $root }}{{ index . 1 }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- $more := index (append . dict) 2 | default dict }}
  {{- merge (include "tracetap.labels" $root | fromYaml) $more | toYaml | nindent 2 }}
{{- end }}

{{- define "tracetap.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- define "tracetap.secretName" -}}
{{ .Values.existingSecret | default (include "tracetap.name" .) }}
{{- end }}

{{- define "tracetap.replicas" -}}
{{ kindIs "invalid" .Values.replicas | ternary (.Values.engine.kind | empty | ternary 2 1) .Values.replicas | int }}
{{- end }}

{{- define "tracetap.workloadKind" -}}
{{ and .Values.persistence.enabled (not .Values.persistence.existingClaim) | ternary "StatefulSet" "Deployment" }}
{{- end }}

{{- define "tracetap.volumeKind" -}}
{{ list .Values.persistence.size .Values.persistence.storageClass | compact | join " " }}
{{- end }}

{{- define "tracetap.trafficPort" -}}
{{ .Values.patch.target | empty | ternary 8800 .Values.patch.port | int }}
{{- end }}

{{- define "tracetap.adminPort" -}} 8801 {{- end }}
{{- define "tracetap.spanPort" -}} 8802 {{- end }}

{{- define "tracetap.enginePort" -}}
{{ .Values.patch.target | empty | ternary .Values.engine.port .Values.patch.enginePort | int }}
{{- end }}

{{- define "tracetap.upstream" -}}
{{ .Values.upstream | default (printf "http://127.0.0.1:%s" (include "tracetap.enginePort" .)) }}
{{- end }}

{{- define "tracetap.graceSeconds" -}}
{{ with .Values.shutdown }}{{ add .delaySeconds .drainSeconds .flushSeconds }}{{ end }}
{{- end }}
