# Prometheus rules for a scrape job called tracetap. docs/runbook.md says what to do about each alert.
groups:
  - name: tracetap
    rules:
      # Alerts about the traffic. A share needs at least five requests, so that one failure pages nobody.
      - alert: TracetapDown
        expr: up{job="tracetap"} < 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes. It may not be passing traffic either."
      # Clients' own errors (4xx) do not count. Only the recorder sees an error inside a reply with status 200.
      - alert: TracetapRequestsFailing
        expr: >-
          (
            sum without (status_class, outcome) (increase(tracetap_responses_total{job="tracetap", outcome="engine_error"}[5m])) >= 5
            or sum without (model, finish_reason, status_class)
              (increase(tracetap_requests_total{job="tracetap", finish_reason="error", status_class="2xx"}[5m])) >= 5
          ) / sum without (status_class, outcome) (increase(tracetap_responses_total{job="tracetap"}[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The engine behind {{ $labels.instance }} fails {{ $value | humanizePercentage }} of its requests."
      - alert: TracetapRequestsAbandoned
        expr: >-
          (sum without (status_class, outcome) (increase(tracetap_responses_total{job="tracetap", outcome="abandoned"}[5m])) >= 5)
          / sum without (status_class, outcome) (increase(tracetap_responses_total{job="tracetap"}[5m])) > 0.1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Clients of {{ $labels.instance }} give up on {{ $value | humanizePercentage }} of requests before the first token."
      # A request that is not streamed shows no token until it has finished, so it may wait longer.
      - alert: TracetapRequestsStuck
        expr: >-
          tracetap_oldest_wait_seconds{job="tracetap", stream="true"} > 60
          or tracetap_oldest_wait_seconds{job="tracetap", stream="false"} > 900
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "A request to {{ $labels.instance }} has waited {{ $value | humanizeDuration }} for its first token."
      # The error budget is 1 - slo_target. These two compare the share of misses with it, over all replicas.
      # The short window ends the alert soon after the problem does. 14.4 times the budget spends 2% of a
      # month's budget in an hour, and 6 times spends 5% in six hours.
      - alert: TracetapSloFastBurn
        expr: >-
          (sum by (job, namespace) (increase(tracetap_slo_requests_total{job="tracetap", result="missed"}[1h])) >= 5)
            / sum by (job, namespace) (increase(tracetap_slo_requests_total{job="tracetap"}[1h]))
            > clamp_max(14.4 * (1 - max by (job, namespace) (tracetap_slo_target{job="tracetap"})), 0.5)
          and sum by (job, namespace) (increase(tracetap_slo_requests_total{job="tracetap", result="missed"}[5m]))
            / sum by (job, namespace) (increase(tracetap_slo_requests_total{job="tracetap"}[5m]))
            > clamp_max(14.4 * (1 - max by (job, namespace) (tracetap_slo_target{job="tracetap"})), 0.5)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests missed the latency objective in the last hour."
      - alert: TracetapSloSlowBurn
        expr: >-
          (sum by (job, namespace) (increase(tracetap_slo_requests_total{job="tracetap", result="missed"}[6h])) >= 5)
            / sum by (job, namespace) (increase(tracetap_slo_requests_total{job="tracetap"}[6h]))
            > clamp_max(6 * (1 - max by (job, namespace) (tracetap_slo_target{job="tracetap"})), 0.5)
          and sum by (job, namespace) (increase(tracetap_slo_requests_total{job="tracetap", result="missed"}[30m]))
            / sum by (job, namespace) (increase(tracetap_slo_requests_total{job="tracetap"}[30m]))
            > clamp_max(6 * (1 - max by (job, namespace) (tracetap_slo_target{job="tracetap"})), 0.5)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests missed the latency objective in the last six hours."

      # Alerts about recording. Traffic is not affected.
      - alert: TracetapLosingRecords
        expr: increase(tracetap_requests_lost_total{job="tracetap"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is losing records. The reason is {{ $labels.reason }}."
      - alert: TracetapRecorderDown
        expr: tracetap_recorder_up{job="tracetap"} < 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The recorder of {{ $labels.instance }} is down. Traffic passes but is not recorded."
      - alert: TracetapRecorderRestarted
        expr: increase(tracetap_recorder_restarts_total{job="tracetap"}[30m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The recorder of {{ $labels.instance }} {{ $labels.cause }} and was restarted."
      - alert: TracetapDiskLow
        expr: tracetap_disk_free_bytes{job="tracetap"} - tracetap_disk_min_free_bytes{job="tracetap"} < 2^30
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has less than 1 GiB of disk space left for records."
      - alert: TracetapFolderUnwritable
        expr: tracetap_folder_writable{job="tracetap"} < 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot write to its capture folder, so it stores nothing."
      - alert: TracetapNearQuota
        expr: tracetap_disk_used_bytes{job="tracetap"} / tracetap_disk_quota_bytes{job="tracetap"} > 0.9
        for: 10m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.instance }} uses {{ $value | humanizePercentage }} of its disk quota."
      - alert: TracetapUploadsFailing
        expr: increase(tracetap_s3_uploads_total{job="tracetap", result="failed"}[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot upload to S3. Its segments wait on its disk."
      - alert: TracetapUploadsBehind
        expr: tracetap_s3_oldest_waiting_seconds{job="tracetap"} > 60
        labels: {severity: warning}
        annotations:
          summary: "A segment of {{ $labels.instance }} has waited {{ $value | humanizeDuration }} to be uploaded."
      - alert: TracetapSpansUndelivered
        expr: increase(tracetap_otlp_spans_total{job="tracetap", result!="sent"}[5m]) > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "Spans from {{ $labels.instance }} do not reach the collector."
      - alert: TracetapConfigRejected
        expr: tracetap_config_valid{job="tracetap"} < 1
        labels: {severity: warning}
        annotations:
          summary: "The config of {{ $labels.instance }} is invalid and is not in use. Its log names the setting."
      - alert: TracetapScrubFailing
        expr: increase(tracetap_scrub_failures_total{job="tracetap"}[30m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} could not scrub some records, and stored them without text."
      - alert: TracetapTimingsMissing
        expr: >-
          sum without (source) (rate(tracetap_engine_timings_total{job="tracetap", source="none"}[10m]))
          / sum without (source) (rate(tracetap_engine_timings_total{job="tracetap"}[10m])) > 0.5
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "Most records of {{ $labels.instance }} lack the engine's timings."
      - alert: TracetapCaptureOff
        expr: tracetap_capturing{job="tracetap"} < 1
        for: 6h
        labels: {severity: info}
        annotations:
          summary: "Capture on {{ $labels.instance }} has been off for six hours."
