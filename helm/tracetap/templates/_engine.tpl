{{- define "tracetap.gpus" -}}
{{- with .Values.engine }}
{{- kindIs "invalid" .gpus | ternary (has .kind (list "vllm" "sglang") | ternary 1 0) .gpus | int }}
{{- end }}
{{- end }}

{{/* One entry a kind: its command, and the flags and variables that make it report all that it can. */}}
{{- define "tracetap.engineKinds" -}}
{{- $model := quote .Values.engine.model }}
{{- $listen := printf "--host, 0.0.0.0, --port, %q" (include "tracetap.enginePort" .) }}
{{- $parallel := include "tracetap.gpus" . | max 1 | quote }}
vllm:
  command: [vllm, serve]
  args: [{{ $model }}, {{ $listen }}, --tensor-parallel-size, {{ $parallel }},
    --enable-per-request-metrics, --enable-prompt-tokens-details]
sglang:
  command: [python3, -m, sglang.launch_server]
  args: [--model-path, {{ $model }}, {{ $listen }}, --tp-size, {{ $parallel }},
    --enable-metrics, --enable-cache-report, --enable-trace,
    --otlp-traces-endpoint, "http://127.0.0.1:{{ include "tracetap.spanPort" . }}/v1/traces"]
  env:
    - {name: OTEL_EXPORTER_OTLP_TRACES_PROTOCOL, value: http/protobuf}
    - {name: SGLANG_TRACE_LEVEL, value: "1"}
llamacpp:
  args: [{{ hasPrefix "/" .Values.engine.model | ternary "--model" "--hf-repo" }}, {{ $model }}, {{ $listen }},
    --metrics]
custom: {}
{{- end }}

{{- define "tracetap.engine" -}}
{{- $engine := .Values.engine }}
{{- $kind := get (include "tracetap.engineKinds" . | fromYaml) $engine.kind }}
{{- $resources := $engine.resources | default dict | deepCopy }}
{{- with include "tracetap.gpus" . | int }}
{{- $_ := merge $resources (dict "limits" (dict $engine.gpuResource .)) }}
{{- end }}
{{- $health := dict "path" $engine.healthPath "port" "engine" | toJson -}}
name: engine
image: {{ quote $engine.image }}
{{- with $engine.command | default $kind.command }}
command: {{ toJson . }}
{{- end }}
{{- with concat ($kind.args | default list) ($engine.args | default list) }}
args: {{ toStrings . | toJson }}
{{- end }}
env:
  {{- /* PyTorch looks up the user's name, and engines keep every cache under the home folder. */}}
  - {name: HOME, value: /home/engine}
  - {name: USER, value: engine}
  {{- with concat ($kind.env | default list) ($engine.env | default list) }}{{ toYaml . | nindent 2 }}{{ end }}
ports:
  - {name: engine, containerPort: {{ int $engine.port }}}
lifecycle: {{- include "tracetap.engineLifecycle" . | nindent 2 }}
{{- /* Straight to the engine, and patient: SGLang's /health generates a token. */}}
startupProbe:
  httpGet: {{ $health }}
  periodSeconds: 5
  timeoutSeconds: 20
  failureThreshold: {{ div (add $engine.startupSeconds 4) 5 }}
readinessProbe: {httpGet: {{ $health }}, periodSeconds: 5, timeoutSeconds: 20}
livenessProbe:
  httpGet: {{ $health }}
  periodSeconds: 20
  timeoutSeconds: 20
  failureThreshold: 6
  {{- /* A hung engine's streams never end, so its pre-stop hook must not wait for them. */}}
  terminationGracePeriodSeconds: 30
terminationMessagePolicy: FallbackToLogsOnError
resources: {{- toYaml $resources | nindent 2 }}
securityContext: {{- toYaml $engine.securityContext | nindent 2 }}
volumeMounts:
  - {name: engine-home, mountPath: /home/engine}
  - {name: engine-tmp, mountPath: /tmp}
  - {name: engine-shm, mountPath: /dev/shm}
  {{- with $engine.volumeMounts }}{{ toYaml . | nindent 2 }}{{ end }}
{{- end }}

{{- define "tracetap.engineVolumes" -}}
{{- with .Values.engine.cacheClaim -}}
- {name: engine-home, persistentVolumeClaim: {claimName: {{ quote . }}}}
{{- else -}}
- {name: engine-home, emptyDir: {}}
{{- end }}
- {name: engine-tmp, emptyDir: {}}
- {name: engine-shm, emptyDir: {medium: Memory}}
{{- end }}
