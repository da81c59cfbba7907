{{- if not .Values.patch.target }}
{{- $stateful := eq (include "tracetap.workloadKind" .) "StatefulSet" }}
apiVersion: apps/v1
kind: {{ include "tracetap.workloadKind" . }}
metadata:
  {{- include "tracetap.metadata" (list . "") | nindent 2 }}
  {{- if $stateful }}
  annotations:
    tracetap/volumes: {{ include "tracetap.volumeKind" . | quote }}
  {{- end }}
spec:
  replicas: {{ include "tracetap.replicas" . }}
  {{- /* Gives every node time to learn of a new pod before the next old one goes. */}}
  minReadySeconds: {{ int .Values.shutdown.delaySeconds }}
  selector:
    matchLabels: {{- include "tracetap.selector" . | nindent 6 }}
  {{- if $stateful }}
  serviceName: {{ include "tracetap.name" . }}-admin
  podManagementPolicy: Parallel
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {partition: {{ int .Values.partition }}}
  persistentVolumeClaimRetentionPolicy: {whenDeleted: Retain, whenScaled: Retain}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: tracetap-data
        labels: {{- include "tracetap.stableLabels" . | nindent 10 }}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.persistence.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ quote .Values.persistence.size }}}
  {{- else }}
  {{- if .Values.engine.kind }}
  progressDeadlineSeconds: {{ add .Values.startupSeconds .Values.engine.startupSeconds .Values.shutdown.delaySeconds }}
  {{- end }}
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  {{- end }}
  template:
    metadata:
      {{- $labels := printf "%s\n%s" (include "tracetap.selector" .) (include "tracetap.stableLabels" .) | fromYaml }}
      labels: {{- merge $labels (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      annotations: {{- include "tracetap.podAnnotations" . | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      {{- /* A Service called vllm would set VLLM_PORT=tcp://..., which vLLM reads; likewise TRACETAP_*. */}}
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ include "tracetap.graceSeconds" . }}
      securityContext: {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- range $key, $value := pick .Values "imagePullSecrets" "serviceAccountName" "priorityClassName" "runtimeClassName" "nodeSelector" "tolerations" "affinity" "topologySpreadConstraints" }}
      {{- with $value }}{{ dict $key . | toYaml | nindent 6 }}{{ end }}
      {{- end }}
      {{- if .Values.engine.kind }}
      initContainers:
        - {{ include "tracetap.sidecar" . | indent 10 | trim }}
      containers:
        - {{ include "tracetap.engine" . | indent 10 | trim }}
      {{- else }}
      containers:
        - {{ include "tracetap.sidecar" . | indent 10 | trim }}
      {{- end }}
      volumes:
        {{- include "tracetap.volumes" . | nindent 8 }}
        {{- if .Values.engine.kind }}{{ include "tracetap.engineVolumes" . | nindent 8 }}{{ end }}
{{- end }}
