# The sidecar's settings under Compose; docs/settings.md lists them all.
upstream: http://engine:8000
listen: 0.0.0.0:8800
admin: 0.0.0.0:8801

# Edits take effect at once, except for the three addresses above.
capture: true
content: scrubbed
sample_rate: 1
