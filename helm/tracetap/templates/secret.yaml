{{- if not .Values.existingSecret }}
{{- /* A new secret would cut every hash off from the old captures, so erasure by key could not find them. */}}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace (include "tracetap.name" .)).data | default dict }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "tracetap.metadata" (list . "") | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
data:
  {{- range list "secret" "tail-token" }}
  {{ . }}: {{ get $kept . | default (randAlphaNum 48 | b64enc) | quote }}
  {{- end }}
{{- end }}
