# A plain Prometheus rule file for a job called tracetap. docs/runbook.md says what to do about each alert.
groups:
  - name: tracetap
    rules:
      - alert: TracetapDown
        expr: up{job="tracetap"} < 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer. It may not be passing traffic either."
      - alert: TracetapRequestsFailing
        expr: >-
          sum without (model, finish_reason) (rate(tracetap_requests_total{job="tracetap", finish_reason="error"}[5m]))
          / sum without (model, finish_reason) (rate(tracetap_requests_total{job="tracetap"}[5m])) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the requests through {{ $labels.instance }} fail."
      - alert: TracetapLosingRecords
        expr: increase(tracetap_requests_lost_total{job="tracetap"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} serves requests that it cannot record: {{ $labels.reason }}."
      - alert: TracetapRecorderDown
        expr: tracetap_recorder_up{job="tracetap"} < 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The recorder of {{ $labels.instance }} is down. Traffic passes unrecorded."
      - alert: TracetapRecorderRestarted
        expr: increase(tracetap_recorder_restarts_total{job="tracetap"}[30m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The recorder of {{ $labels.instance }} {{ $labels.cause }} and was restarted."
      - alert: TracetapDiskLow
        expr: tracetap_disk_free_bytes{job="tracetap"} < 2^30
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has {{ $value | humanize1024 }}B of disk left."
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
      - alert: TracetapSpansUndelivered
        expr: increase(tracetap_otlp_spans_total{job="tracetap", result!="sent"}[5m]) > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "Spans of {{ $labels.instance }} do not reach the collector."
      - alert: TracetapConfigRejected
        expr: increase(tracetap_config_reloads_total{job="tracetap", result="rejected"}[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refused an edit of its config, and would not start with it."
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
