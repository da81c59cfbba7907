version: 1
upstream: http://127.0.0.1:8000/v1
content: scrubbed
sample_rate: 0.5
segment_bytes: 32MiB
segment_seconds: 60
retention_days: 30
disk_quota_bytes: 10GB
scrub_patterns:
  ticket: "TCK-[0-9]{6}"
