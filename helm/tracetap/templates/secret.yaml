{{- if not .Values.existingSecret }}
{{- /* Keep the existing values. With a new secret, erasing by key could not find the old captures. */}}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace (include "tracetap.name" .)).data | default dict }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "tracetap.metadata" (list . "") | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
data:
  {{- range list "secret" "tail-token" "ui-token" }}
  {{ . }}: {{ get $kept . | default (randAlphaNum 48 | b64enc) | quote }}
  {{- end }}
{{- end }}
