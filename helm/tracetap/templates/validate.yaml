{{- /* Contradictions between values. values.schema.json checks each one alone. */}}
{{- $v := .Values }}
{{- $ways := list }}
{{- range $key, $value := dict "upstream" $v.upstream "engine.kind" $v.engine.kind "patch.target" $v.patch.target }}
  {{- if $value }}{{ $ways = append $ways $key }}{{ end }}
{{- end }}
{{- $faults := list }}

{{- if not $v.image.repository }}
  {{- $faults = append $faults "image.repository is required: build deploy/Dockerfile, push it, and name it here" }}
{{- else if regexMatch "[:@][^/]*$" $v.image.repository }}
  {{- $faults = append $faults "image.repository holds a tag or digest: move that to image.tag" }}
{{- end }}
{{- if not $ways }}
  {{- $faults = append $faults "set upstream (such as http://vllm:8000), engine.kind or patch.target" }}
{{- else if gt (len $ways) 1 }}
  {{- $faults = append $faults (printf "%s exclude each other: keep one" (join " and " $ways)) }}
{{- end }}
{{- range $key, $url := dict "upstream" $v.upstream "s3.endpoint" $v.s3.endpoint "otlp.endpoint" $v.otlp.endpoint }}
  {{- $url = $url | default "" }}
  {{- if and $url (not (regexMatch `^https?://(\[[0-9a-fA-F:]+\]|[\w.-]+)(:[1-9]\d{0,4})?(/\S*)?$` $url)) }}
    {{- $faults = append $faults (printf "%s should look like http://HOST:PORT" $key) }}
  {{- else if gt (regexFind `:\d+(/|$)` $url | trimAll ":/" | int) 65535 }}
    {{- $faults = append $faults (printf "%s has a port above 65535" $key) }}
  {{- end }}
{{- end }}
{{- if regexMatch (printf `^https?://%s(\.%s(\.svc[\w.]*)?)?(:\d+)?(/|$)` (include "tracetap.name" .) .Release.Namespace) ($v.upstream | default "") }}
  {{- $faults = append $faults "upstream is this release's own Service: name the engine's" }}
{{- end }}

{{- /* Refuse a value that belongs to another mode, because it would have no effect. */}}
{{- range $key := list "image" "model" "command" "args" "env" "gpus" "resources" "cacheClaim" "volumeMounts" }}
  {{- if and (get $v.engine $key) (not $v.engine.kind) }}
    {{- $faults = append $faults (printf "engine.%s needs engine.kind" $key) }}
  {{- end }}
{{- end }}
{{- range $key := list "container" "existingArgs" "args" "env" "readinessPath" }}
  {{- if and (get $v.patch $key) (not $v.patch.target) }}
    {{- $faults = append $faults (printf "patch.%s needs patch.target" $key) }}
  {{- end }}
{{- end }}
{{- range $key := list "endpoint" "region" "existingSecret" }}
  {{- if and (get $v.s3 $key) (not $v.s3.url) }}
    {{- $faults = append $faults (printf "s3.%s needs s3.url, such as s3://bucket/captures" $key) }}
  {{- end }}
{{- end }}
{{- if and $v.s3.url (not (or $v.s3.existingSecret $v.serviceAccountName $v.patch.target (contains "AWS_" (toJson $v.env)))) }}
  {{- $faults = append $faults "s3.url needs credentials: set s3.existingSecret, or serviceAccountName for workload identity" }}
{{- end }}

{{- if $v.engine.kind }}
  {{- if not $v.engine.image }}
    {{- $faults = append $faults "engine.image is required with engine.kind: the chart's ci/ folder has examples" }}
  {{- end }}
  {{- if eq (empty $v.engine.model) (ne $v.engine.kind "custom") }}
    {{- $faults = append $faults "engine.model is required for vllm, sglang and llamacpp; a custom engine takes it in engine.args" }}
  {{- end }}
  {{- if and (ne $v.engine.kind "custom") (regexMatch `(^| )--(port|host)[ =]` (join " " $v.engine.args)) }}
    {{- $faults = append $faults "engine.args sets --host or --port, which the chart owns: use engine.port" }}
  {{- end }}
  {{- $limit := dig "limits" $v.engine.gpuResource "" ($v.engine.resources | default dict) | toString }}
  {{- if and $limit (ne $limit (include "tracetap.gpus" .)) }}
    {{- $faults = append $faults (printf "engine.resources asks for %s GPUs: set engine.gpus=%s instead" $limit $limit) }}
  {{- end }}
{{- end }}

{{- if not $v.upstream }}
  {{- $ports := list (include "tracetap.trafficPort" .) (include "tracetap.adminPort" .) (include "tracetap.spanPort" .) (include "tracetap.enginePort" .) }}
  {{- if ne (len (uniq $ports)) (len $ports) }}
    {{- $keys := $v.patch.target | empty | ternary "engine.port must differ from 8800," "patch.port and patch.enginePort must differ from each other and from" }}
    {{- $faults = append $faults (printf "%s %s and %s" $keys (index $ports 1) (index $ports 2)) }}
  {{- end }}
{{- end }}

{{- if $v.patch.target }}
  {{- if not (or $v.patch.container (hasPrefix "inferenceservice/" $v.patch.target)) }}
    {{- $faults = append $faults "patch.container is required: the name of the engine's container" }}
  {{- end }}
  {{- if and $v.patch.readinessPath (not (hasPrefix "inferenceservice/" $v.patch.target)) }}
    {{- $faults = append $faults "patch.readinessPath is only for an InferenceService: set the probe where the pods are defined" }}
  {{- end }}
  {{- if not (regexMatch (printf `\b%d\b` (int $v.patch.enginePort)) (toJson (list $v.patch.args $v.patch.env))) }}
    {{- $faults = append $faults (printf "patch.args or patch.env must move the engine to patch.enginePort, as --port=%d would" (int $v.patch.enginePort)) }}
  {{- end }}
  {{- if eq (include "tracetap.workloadKind" .) "StatefulSet" }}
    {{- $faults = append $faults "a patch cannot add a volume per replica: set persistence.existingClaim, or persistence.enabled=false with s3.url" }}
  {{- end }}
  {{- $owners := pick $v "replicas" "serviceAccountName" "priorityClassName" "runtimeClassName" "nodeSelector" "tolerations" "affinity" "topologySpreadConstraints" }}
  {{- range $key, $value := merge $owners (dict "networkPolicy.enabled" $v.networkPolicy.enabled "podDisruptionBudget.enabled" $v.podDisruptionBudget.enabled) }}
    {{- if $value }}
      {{- $faults = append $faults (printf "%s cannot go with patch.target: set it where the pods are defined" $key) }}
    {{- end }}
  {{- end }}
{{- end }}

{{- range $key := list "existingClaim" "storageClass" }}
  {{- if and (get $v.persistence $key) (not $v.persistence.enabled) }}
    {{- $faults = append $faults (printf "persistence.%s contradicts persistence.enabled=false" $key) }}
  {{- end }}
{{- end }}
{{- if and $v.partition (ne (include "tracetap.workloadKind" .) "StatefulSet") }}
  {{- $faults = append $faults "partition needs a volume per replica (persistence.enabled, without existingClaim)" }}
{{- end }}
{{- with dig "metadata" "annotations" "tracetap/volumes" "" (lookup "apps/v1" "StatefulSet" .Release.Namespace (include "tracetap.name" .)) }}
  {{- if and $v.persistence.enabled (ne . (include "tracetap.volumeKind" $)) }}
    {{- $faults = append $faults (printf "persistence.size and persistence.storageClass cannot change from %q on a StatefulSet: see Sizing in docs/runbook.md" .) }}
  {{- end }}
{{- end }}
{{- if and $v.alerts.enabled (not $v.serviceMonitor.enabled) }}
  {{- $faults = append $faults "alerts.enabled needs serviceMonitor.enabled, or the rules would never see a sample" }}
{{- end }}
{{- range $key := list "clients" "monitors" }}
  {{- if and (get $v.networkPolicy $key) (not $v.networkPolicy.enabled) }}
    {{- $faults = append $faults (printf "networkPolicy.%s needs networkPolicy.enabled" $key) }}
  {{- end }}
{{- end }}
{{- $config := include "tracetap.config" . | fromYaml }}
{{- $faults = concat $faults (include "tracetap.configFaults" . | splitList "\n" | compact) }}
{{- if and ($v.ui).enabled (not (or $v.s3.url $v.persistence.existingClaim)) }}
  {{- $faults = append $faults "ui.enabled needs captures that one pod can read: set s3.url or persistence.existingClaim" }}
{{- end }}
{{- /* A variable overrides the file, so it may set neither the off switch nor anything that the file sets. */}}
{{- $inFile := concat (list "capture" "content" "sample_rate") (keys $config) }}
{{- range $v.env }}
  {{- $setting := trimPrefix "TRACETAP_" .name | lower }}
  {{- if and (hasPrefix "TRACETAP_" .name) (has $setting $inFile) }}
    {{- $faults = append $faults (printf "env sets %s, which would override the config file: remove it (settings go under config)" .name) }}
  {{- end }}
{{- end }}

{{- with $faults }}{{ fail (printf "bad values:\n- %s" (join "\n- " .)) }}{{ end }}
