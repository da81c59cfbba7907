{{/*
How a pod stops without cutting a stream. Kubernetes runs both pre-stop hooks at once, then signals the
engine, and signals a native sidecar only when the engine has gone.

1. The sidecar's hook sends SIGUSR1: it serves on, but ends each connection after its reply, so that clients
   with connection pools move to other pods.
2. Both hooks wait out `shutdown.delaySeconds`, while Services and routers forget the pod.
3. The engine's hook waits until the sidecar has nothing in flight, since engines drop streams on SIGTERM.
   It checks three times, because the client of a stream that began before step 1 may send one more request.
   A gateway has no engine, and waits by itself after SIGTERM.
*/}}
{{- define "tracetap.engineLifecycle" -}}
preStop:
  exec:
    command:
      - bash
      - -c
      - |
        sleep {{ int .Values.shutdown.delaySeconds }}
        SECONDS=0 idle=0
        while ((idle < 3 && SECONDS < {{ int .Values.shutdown.drainSeconds }})) &&
          exec 3<>/dev/tcp/127.0.0.1/{{ include "tracetap.adminPort" . }} &&
          printf 'GET /metrics HTTP/1.0\r\n\r\n' >&3
        do
          [[ $(grep '^tracetap_requests_in_flight ' <&3) == *' '[1-9]* ]] && idle=0 || idle=$((idle + 1))
          sleep 1
        done
{{- end }}

{{- define "tracetap.sidecar" -}}
{{- $admin := include "tracetap.adminPort" . -}}
name: tracetap
image: {{ include "tracetap.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- if not .Values.upstream }}
restartPolicy: Always
{{- end }}
{{- /* The hook needs the process id, which is not 1 in a pod that shares its processes or the host's. */}}
{{- /* The flags repeat the config, so that traffic flows even if that file cannot be read. */}}
{{- $config := include "tracetap.config" . | fromYaml }}
command:
  - sh
  - -c
  - >-
    echo "$$$$" >/tmp/pid && exec tracetap run --config /etc/tracetap/config.yaml --fail-open
    --upstream {{ $config.upstream | replace "'" "%27" | squote }} --listen {{ $config.listen }} --admin {{ $config.admin }}
lifecycle:
  preStop:
    exec:
      command: [sh, -c, 'kill -USR1 "$(cat /tmp/pid)"; sleep {{ int .Values.shutdown.delaySeconds }}']
ports:
  {{- /* In a patched pod the engine's container already declares the traffic port. */}}
  {{- if not .Values.patch.target }}
  - {name: http, containerPort: {{ include "tracetap.trafficPort" . }}}
  {{- end }}
  - {name: tracetap-admin, containerPort: {{ $admin }}}
startupProbe:
  httpGet: {path: /readyz, port: {{ $admin }}}
  periodSeconds: 2
  timeoutSeconds: 5
  failureThreshold: {{ div (add1 .Values.startupSeconds) 2 }}
{{- /* Both probes have long timeouts, so that a busy sidecar is neither taken out of service nor restarted. */}}
readinessProbe:
  httpGet: {path: /readyz, port: {{ $admin }}}
  periodSeconds: 5
  timeoutSeconds: 15
  failureThreshold: 4
livenessProbe:
  httpGet: {path: /healthz, port: {{ $admin }}}
  periodSeconds: 20
  timeoutSeconds: 20
  failureThreshold: 6
terminationMessagePolicy: FallbackToLogsOnError
env:
  {{- include "tracetap.env" . | nindent 2 }}
envFrom: {{- include "tracetap.envFrom" . | trim | nindent 2 }}
resources: {{- toYaml .Values.resources | nindent 2 }}
securityContext: {{- toYaml .Values.securityContext | nindent 2 }}
volumeMounts:
  {{- /* Mount the whole folder, because a subPath mount is never updated. */}}
  - {name: tracetap-config, mountPath: /etc/tracetap, readOnly: true}
  - {name: tracetap-data, mountPath: /var/lib/tracetap}
  - {name: tracetap-tmp, mountPath: /tmp}
  {{- with .Values.volumeMounts }}{{ toYaml . | nindent 2 }}{{ end }}
{{- end }}

{{- define "tracetap.env" -}}
- {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
- {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
- {name: NODE_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
- name: TRACETAP_SECRET
  valueFrom: {secretKeyRef: {name: {{ include "tracetap.secretName" . | quote }}, key: secret}}
- name: TRACETAP_TAIL_TOKEN
  valueFrom: {secretKeyRef: {name: {{ include "tracetap.secretName" . | quote }}, key: tail-token}}
{{- if not .Values.upstream }}
- {name: TRACETAP_GPU_POD, value: $(POD_NAME)}
- {name: TRACETAP_GPU_NAMESPACE, value: $(POD_NAMESPACE)}
{{- end }}
{{- with .Values.env }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{/* No emptyDir has a sizeLimit, because exceeding it would evict the pod and cut its traffic. */}}
{{- define "tracetap.volumes" -}}
- {name: tracetap-config, configMap: {name: {{ include "tracetap.name" . }}}}
- {name: tracetap-tmp, emptyDir: {}}
{{- if .Values.persistence.existingClaim }}
- {name: tracetap-data, persistentVolumeClaim: {claimName: {{ quote .Values.persistence.existingClaim }}}}
{{- else if not .Values.persistence.enabled }}
- {name: tracetap-data, emptyDir: {}}
{{- end }}
{{- with .Values.volumes }}
{{ toYaml . }}
{{- end }}
{{- end }}
