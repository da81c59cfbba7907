{{- if .Values.networkPolicy.enabled }}
{{- $test := dict "podSelector" (dict "matchLabels" (dict "tracetap-test" (include "tracetap.name" .))) }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "tracetap.metadata" (list . "") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "tracetap.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: {{ include "tracetap.trafficPort" . }}}]
      {{- with .Values.networkPolicy.clients }}
      from: {{- append . $test | toYaml | nindent 8 }}
      {{- end }}
    - ports: [{port: {{ include "tracetap.adminPort" . }}}]
      {{- with .Values.networkPolicy.monitors }}
      from: {{- append . $test | toYaml | nindent 8 }}
      {{- else }}
      from: [{podSelector: {}}]
      {{- end }}
{{- end }}
