{{- $name := include "tracetap.name" . }}
apiVersion: v1
kind: Pod
metadata:
  {{- include "tracetap.metadata" (list . "-test" (dict "tracetap-test" $name)) | nindent 2 }}
  annotations:
    helm.sh/hook: test
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  enableServiceLinks: false
  {{- range $key, $value := pick .Values "imagePullSecrets" "nodeSelector" "tolerations" }}
  {{- with $value }}{{ dict $key . | toYaml | nindent 2 }}{{ end }}
  {{- end }}
  containers:
    - name: check
      image: {{ include "tracetap.image" . | quote }}
      imagePullPolicy: {{ .Values.image.pullPolicy }}
      command: [python3, -c, {{ .Files.Get "files/check.py" | toJson }}]
      args:
        - {{ $name }}-admin:{{ include "tracetap.adminPort" . }}
        {{- if (.Values.config).tls_cert }}
        {{- /* The certificate is for a name that only its clients know, so this port is left out. */}}
        {{- else if .Values.patch.target }}
        - {{ $name }}-admin:{{ int .Values.patch.port }}
        {{- else }}
        - {{ $name }}:{{ int .Values.service.port }}
        {{- end }}
      env:
        - name: TAIL_TOKEN
          valueFrom: {secretKeyRef: {name: {{ include "tracetap.secretName" . | quote }}, key: tail-token}}
      resources:
        requests: {cpu: 100m, memory: 32Mi}
        limits: {memory: 128Mi}
      securityContext: {{- toYaml .Values.securityContext | nindent 8 }}
