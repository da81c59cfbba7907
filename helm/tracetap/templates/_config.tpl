{{/* The sidecar's config file. A flag or a variable would override it, so only fixed addresses are both. */}}
{{- define "tracetap.config" -}}
{{- $own := dict
  "upstream" (include "tracetap.upstream" .)
  "listen" (printf "0.0.0.0:%s" (include "tracetap.trafficPort" .))
  "admin" (printf "0.0.0.0:%s" (include "tracetap.adminPort" .))
  "out" "/var/lib/tracetap/captures"
  "grace_seconds" .Values.shutdown.drainSeconds
  "fail_open" true
}}
{{- range $name, $value := dict "s3_url" .Values.s3.url "s3_endpoint" .Values.s3.endpoint "s3_region" .Values.s3.region "otlp_endpoint" .Values.otlp.endpoint }}
{{- with $value }}{{ $_ := set $own $name . }}{{ end }}
{{- end }}
{{- if eq .Values.engine.kind "sglang" }}
{{- $_ := set $own "otlp_listen" (printf "127.0.0.1:%s" (include "tracetap.spanPort" .)) }}
{{- end }}
{{- $defaults := dict }}
{{- /* Behind a Service, a scrape may reach another replica than the request did. */}}
{{- if .Values.upstream }}{{ $_ := set $defaults "scrape" false }}{{ end }}
{{- /* A node whose disk fills up evicts pods. */}}
{{- if not .Values.persistence.enabled }}{{ $_ := set $defaults "disk_quota_bytes" (print .Values.persistence.size "B") }}{{ end }}
{{- mergeOverwrite $defaults (.Values.config | default dict) $own | toYaml }}
{{- end }}

{{/* The checksum replaces the pods when a setting changes that a running sidecar cannot reload. */}}
{{- define "tracetap.podAnnotations" -}}
{{- $fixed := include "tracetap.config" . | fromYaml }}
{{- range .Files.Get "files/reloadable.yaml" | fromYamlArray }}{{ $_ := unset $fixed . }}{{ end }}
{{- $_ := unset $fixed "version" }}
{{- merge (dict "checksum/tracetap" ($fixed | toJson | sha256sum)) (.Values.podAnnotations | default dict) | toYaml }}
{{- end }}

{{- define "tracetap.s3Variables" -}}
{{- $variables := dict }}
{{- with .Values.s3.endpoint }}{{ $_ := set $variables "AWS_ENDPOINT_URL" . }}{{ end }}
{{- with .Values.s3.region }}{{ $_ := set $variables "AWS_REGION" . }}{{ end }}
{{- toJson $variables }}
{{- end }}

{{- define "tracetap.envFrom" -}}
{{- with .Values.s3.existingSecret }}
- secretRef: {name: {{ quote . }}}
{{- end }}
- configMapRef: {name: {{ include "tracetap.name" . }}-env}
{{- end }}

{{/* What the sidecar would refuse in `config` and values.schema.json cannot express, one fault a line. */}}
{{- define "tracetap.configFaults" -}}
{{- $config := include "tracetap.config" . | fromYaml }}
{{- range $name, $pattern := $config.scrub_patterns }}
{{- /* Helm and the sidecar both use RE2. With an empty alternative, every valid pattern matches "". */}}
{{- if not (regexMatch (print "|" $pattern) "") }}
config.scrub_patterns.{{ $name }} is not a valid pattern: use RE2's syntax, which has no lookaround or backreferences
{{- else if regexMatch $pattern "" }}
config.scrub_patterns.{{ $name }} matches an empty text: make it need at least one character
{{- end }}
{{- end }}
{{- $labels := deepCopy ($config.labels | default dict) }}
{{- range $config.key_labels }}{{ $labels = merge $labels (. | default dict) }}{{ end }}
{{- if gt (len $labels) 16 }}
config.labels and config.key_labels may name at most 16 labels
{{- end }}
{{- if and (eq (get $config "over_quota") "delete_oldest") (not $config.disk_quota_bytes) }}
config.over_quota=delete_oldest needs config.disk_quota_bytes
{{- end }}
{{- if ne (empty $config.tls_cert) (empty $config.tls_key) }}
config.tls_cert and config.tls_key go together
{{- end }}
{{- range $name, $path := pick $config "scrub_terms_file" "tls_cert" "tls_key" "upstream_ca" }}
{{- if hasPrefix "/etc/tracetap/" (toString $path) }}
config.{{ $name }} cannot be in /etc/tracetap, which holds only the config: mount the file with volumes and volumeMounts
{{- end }}
{{- end }}
{{- /* Helm's only parser of durations is the one that shifts a date. */}}
{{- $wait := regexReplaceAll `^[0-9.]+$` (toString ($config.s3_shutdown_seconds | default 0) | nospace) "${0}s" }}
{{- $start := toDate "2006" "2000" }}
{{- if ge (sub (dateModify $wait $start | unixEpoch) (unixEpoch $start)) (int .Values.shutdown.flushSeconds | max 1) }}
config.s3_shutdown_seconds must be below shutdown.flushSeconds
{{- end }}
{{- end }}
