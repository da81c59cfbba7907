{{- /* The web app has its own pod and label, so that it neither gets traffic nor competes with it. */}}
{{- if (.Values.ui).enabled }}
{{- $selector := dict "tracetap-ui" (include "tracetap.name" .) }}
{{- $claim := .Values.persistence.existingClaim }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "tracetap.metadata" (list . "-ui") | nindent 2 }}
spec:
  selector:
    matchLabels: {{ toJson $selector }}
  template:
    metadata:
      labels: {{ merge (include "tracetap.stableLabels" . | fromYaml) $selector | toJson }}
      annotations:
        checksum/s3: {{ include "tracetap.s3Variables" . | sha256sum | quote }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- with .Values.ui.serviceAccountName | default .Values.serviceAccountName }}
      serviceAccountName: {{ quote . }}
      {{- end }}
      {{- range $key, $value := merge (pick .Values "imagePullSecrets") (pick .Values.ui "nodeSelector" "tolerations") }}
      {{- with $value }}{{ dict $key . | toYaml | nindent 6 }}{{ end }}
      {{- end }}
      containers:
        - name: ui
          image: {{ .Values.ui.image | default (include "tracetap.image" .) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [tracetap, ui]
          args:
            {{- with .Values.s3.url }}
            - {{ quote . }}
            {{- end }}
            {{- if $claim }}
            - /var/lib/tracetap/captures
            {{- end }}
            - --listen
            - 0.0.0.0:8803
            {{- $service := print (include "tracetap.name" .) "-ui" }}
            {{- range list "" ".NS" ".NS.svc" ".NS.svc.cluster.local" }}
            - --allow-host={{ $service }}{{ replace "NS" $.Release.Namespace . }}
            {{- end }}
            {{- range .Values.ui.allowHosts }}
            - {{ print "--allow-host=" . | quote }}
            {{- end }}
          ports:
            - {name: ui, containerPort: 8803}
          env:
            - {name: HOME, value: /tmp}
            - name: TRACETAP_UI_TOKEN
              valueFrom: {secretKeyRef: {name: {{ include "tracetap.secretName" . | quote }}, key: ui-token}}
            {{- /* Searching by session, user or key hashes the value first. */}}
            - name: TRACETAP_SECRET
              valueFrom: {secretKeyRef: {name: {{ include "tracetap.secretName" . | quote }}, key: secret}}
            {{- range .Values.env }}
            {{- if hasPrefix "AWS_" .name }}
            - {{ toJson . }}
            {{- end }}
            {{- end }}
          envFrom: {{- include "tracetap.envFrom" . | trim | nindent 12 }}
          startupProbe: {httpGet: {path: /healthz, port: ui}, periodSeconds: 2, timeoutSeconds: 5, failureThreshold: 150}
          readinessProbe: {httpGet: {path: /healthz, port: ui}, timeoutSeconds: 15}
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{- toYaml .Values.ui.resources | nindent 12 }}
          securityContext: {{- toYaml .Values.securityContext | nindent 12 }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- if $claim }}
            - {name: data, mountPath: /var/lib/tracetap, readOnly: true}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- with $claim }}
        - {name: data, persistentVolumeClaim: {claimName: {{ quote . }}, readOnly: true}}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata: {{- include "tracetap.metadata" (list . "-ui") | nindent 2 }}
spec:
  selector: {{ toJson $selector }}
  ports:
    - {name: ui, port: 8803, targetPort: ui}
{{- end }}
